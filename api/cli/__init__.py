"""The command line."""

import importlib
import sys


def main() -> None:
    from depute.workers.processes import run_beat, run_worker

    module, _, name = sys.argv[2].partition(":")
    app = getattr(importlib.import_module(module), name)
    if sys.argv[3] == "beat":
        return run_beat(app.celery)
    slots = int(sys.argv[sys.argv.index("-c") + 1]) if "-c" in sys.argv else app._runtime.settings.slots
    queues = sys.argv[sys.argv.index("-Q") + 1].split(",") if "-Q" in sys.argv else []
    sys.exit(run_worker(app.celery, slots=slots, queues=queues))
