# Prometheus rules for a job named "depute". Every replica of `depute serve` reports the same figures, hence `max`.
groups:
  - name: depute
    rules:
      - alert: DeputeUnreachable
        expr: max(up{job="depute"}) == 0 or absent(up{job="depute"})
        for: 1m
        labels: { severity: page }
        annotations:
          summary: No server is found, none answers, or none can reach Redis.

      # A rule whose metric is absent never fires. These are the metrics that every scrape has, even of an idle fleet.
      - alert: DeputeMetricsAbsent
        expr: >
          (absent(depute_workers) or absent(depute_store_full) or absent(depute_sweeps_up) or absent(depute_beat_up)
          or absent(depute_timers_overdue_seconds) or absent(depute_runs_needing_recovery) or absent(depute_questions_open))
          and on () max(up{job="depute"}) == 1
        for: 2m
        labels: { severity: page }
        annotations:
          summary: The job is up but Depute's metrics are missing, so other alerts cannot fire. Check its target and relabelling.

      - alert: DeputeStoreFull
        expr: max(depute_store_full) == 1
        for: 1m
        labels: { severity: page }
        annotations:
          summary: Redis is full and refuses new work. `depute doctor` says what uses it, and `depute purge` makes room.

      - alert: DeputeNoWorkers
        expr: max(depute_workers) == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: No worker is running.

      - alert: DeputeSweepsStalled
        expr: max(depute_sweeps_up) == 0 or max(depute_timers_overdue_seconds) > 60
        for: 2m
        labels: { severity: page }
        annotations:
          summary: Lost work is not being recovered, or timers are late.

      - alert: DeputeWorkUnserved
        expr: max by (queue, name, version) (depute_queue_unserved) == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: No worker serves {{ $labels.name }} version {{ $labels.version }} on queue {{ $labels.queue }}.

      - alert: DeputeQueueSlow
        expr: max by (name) (depute_queue_oldest_wait_seconds unless depute_queue_paused == 1) > 300
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: An attempt of {{ $labels.name }} has been ready for over five minutes. Add slots, or raise its limits.

      - alert: DeputeFailures
        expr: >
          max by (name) (rate(depute_attempts_ended_total{status="failed"}[15m]))
          / sum by (name) (max by (name, status) (rate(depute_attempts_ended_total[15m]))) > 0.1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Over a tenth of the attempts of {{ $labels.name }} fail.

      - alert: DeputeWorkersDying
        expr: max by (name) (increase(depute_attempts_interrupted_total{reason="lost"}[30m])) > 10
        labels: { severity: ticket }
        annotations:
          summary: Attempts of {{ $labels.name }} keep losing their owners. Look for crashes and out-of-memory kills.

      - alert: DeputeBeatSilent
        expr: max(depute_beat_up) == 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: Beat is not ticking, so the workers sweep in its place.

      - alert: DeputeNeedsAPerson
        expr: max(depute_runs_needing_recovery) > 0 or max(depute_questions_open) > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: For an hour there has been an open question, or a run that needs recovery.
