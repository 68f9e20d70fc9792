// The fleet at a glance.
import { act, button, questionRow, refresh } from "../actions.js";
import { get, path, post } from "../api.js";
import { chart, ENDINGS } from "../chart.js";
import { h } from "../dom.js";
import { counted, duration, number, relative, setClock, sum } from "../format.js";
import { attemptLink, badge, card, choices, empty, listLink, reason, runLink } from "../parts.js";
import { sessionLink, status, table, time, tone } from "../parts.js";

const SPANS = { "10m": "10 min", "1h": "1 h", "6h": "6 h" };
let span = "10m";

function tiles({ fleet, load, has_beat, is_swept }, periods) {
  const tile = (title, value, note, { href, kind } = {}) =>
    h(href ? "a.tile" : ".tile", { href, class: kind }, h("span", title), h("strong", value), h("small", note));
  const [completed, failed] = ENDINGS.map((ending) => sum(periods, (period) => period[ending]));
  const queued = sum(load.backlogs, (row) => row.depth);
  const wait = Math.max(0, ...load.backlogs.map((row) => row.oldest_wait_seconds));
  const [busy, slots] = ["busy", "slots"].map((field) => sum(fleet.workers, (worker) => worker[field]));
  const share = failed ? `${((100 * failed) / (failed + completed)).toFixed(1)}% in` : "in";
  const beat = has_beat ? "Ticking" : fleet.beat_at ? "Silent" : "None";
  const lastBeat = fleet.beat_at
    ? `last tick ${relative(fleet.beat_at)}`
    : is_swept
      ? "workers stand in"
      : "never seen";
  return h(
    ".tiles",
    tile("Open", number(fleet.counts.open), `${number(load.leases)} with an owner`, { href: "#/attempts?status=open" }),
    tile("Queued", number(queued), queued ? `oldest for ${duration(wait)}` : "nothing waits"),
    tile("Completed", number(completed), `in the last ${SPANS[span]}`, { href: "#/attempts?status=completed" }),
    tile("Failed", number(failed), `${share} the last ${SPANS[span]}`, {
      href: "#/attempts?status=failed",
      kind: failed > 0 && "bad",
    }),
    tile(
      "Slots in use",
      number(busy),
      slots ? `of ${number(slots)} on ${counted(fleet.workers.length, "worker")}` : "no worker",
    ),
    tile("Beat", beat, lastBeat, { kind: has_beat ? "good" : fleet.beat_at && (is_swept ? "warn" : "bad") }),
  );
}

function concern(key, state, label, lead, ...advice) {
  return h("li", { key }, h(".label", badge(state, label)), h(".grow", h("p.lead", lead), h("p.muted", advice)));
}

function concerns(overview) {
  const { fleet, load } = overview;
  const unserved = ({ queue, name, version, depth }) =>
    concern(
      `${queue}/${name}@${version}`,
      "unserved",
      "no worker",
      [listLink({ name, status: "open" }, counted(depth, "attempt")), ` of ${name} cannot start`],
      `Start a worker that has version ${version} of it and serves the queue `,
      h("code", queue),
      ".",
    );
  const missing = (machine) =>
    concern(
      `machine ${machine}`,
      "unserved",
      "no machine",
      ["Waiting for machine ", h("code", machine), ": it has the worktree of work that is ready"],
      "Start a worker with its work directory, or that work fails after worktree_wait_seconds.",
    );
  const recovery = (run) =>
    concern(
      run.run_id,
      "needs_recovery",
      "recovery",
      ["A run of ", runLink(run.run_id, run.workflow), " lost its worker and needs recovery"],
      "Check whether its interrupted work took effect, then resume it. It stopped ",
      time(run.since),
      ".",
    );
  const suppressed = (row) =>
    concern(
      `suppressed ${row.session_id}`,
      "suppressed",
      "suppressed",
      [counted(row.count, "result"), " in ", sessionLink(row.session_id), " will start no continuation"],
      row.by.startsWith("cancel_") ? "The session was cancelled" : ["Stopped after ", attemptLink(row.by)],
      ". Its next explicit turn or wait gets them.",
    );
  const isStalled = fleet.counts.open > 0 && !overview.is_swept;
  const rows = [
    overview.is_full &&
      concern(
        "full",
        "failed",
        "Redis is full",
        "New work is refused, and attempts that delegate wait",
        "Raise maxmemory, or drop ended work with ",
        h("code", "depute purge"),
        ".",
      ),
    isStalled &&
      concern("sweeps", "failed", "no sweeps", "Nothing recovers lost work or fires timers", "Start beat or a worker."),
    ...load.backlogs.filter((row) => row.held_by === "unserved").map(unserved),
    ...fleet.missing_machines.map(missing),
    ...overview.needs_recovery.map(recovery),
    ...overview.questions.map(questionRow),
    ...overview.suppressed.map(suppressed),
  ].filter(Boolean);
  const more =
    load.questions +
    overview.needs_recovery_total +
    overview.suppressed_total -
    overview.questions.length -
    overview.needs_recovery.length -
    overview.suppressed.length;
  const calm = h("p.calm.good", "Nothing. No question is open, and no work is stuck.");
  const count = rows.length > 0 && (more > 0 ? `${rows.length} of ${number(rows.length + more)}` : rows.length);
  return card("Needs a person", count, rows.length ? h("ul.concerns", rows) : calm);
}

function throughput({ periods, step_seconds }) {
  function choose(chosen) {
    span = chosen;
    refresh();
  }
  const legend = ENDINGS.map((ending) => h("span.key", { class: tone(ending) }, ending));
  const step = step_seconds < 60 ? `${step_seconds} s` : `${step_seconds / 60} min`;
  return card("Throughput", [`per ${step}`, legend, choices("Time span", SPANS, span, choose)], chart(periods));
}

function queues({ backlogs, totals }) {
  function pause({ name, held_by }) {
    const [verb, text] = held_by === "paused" ? ["unpause", "Unpause"] : ["pause", "Pause"];
    const change = () => act(`${text}d ${name}.`, () => post(path`definitions/${name}/${verb}`));
    return held_by !== "unserved" && button(text, change, "small");
  }
  const count = (value) => h("span", { class: !value && "muted" }, number(value ?? 0));
  const total = (event) => (row) => count(totals[row.name]?.[event]);
  const columns = [
    ["Definition", (row) => [listLink({ name: row.name }, row.name), h("span.muted", ` v${row.version}`)], "strong"],
    ["Queue", (row) => h("code", row.queue)],
    ["State", (row) => (row.held_by ? badge(row.held_by, reason(row.held_by)[0]) : badge("serving"))],
    ["Depth", (row) => count(row.depth), "number"],
    ["Oldest wait", (row) => (row.depth ? duration(row.oldest_wait_seconds) : "–"), "number"],
    ["Completed", total("completed"), "number"],
    ["Failed", total("failed"), "number"],
    ["", pause, "number"],
  ];
  // By name, so that no row moves from under the pointer.
  const rows = backlogs.toSorted((a, b) => a.name.localeCompare(b.name));
  const none = empty("No definitions yet", "A worker publishes its subagents and workflows when it starts.");
  return card(
    "Queues",
    null,
    rows.length ? table(columns, rows, (row) => `${row.queue}/${row.name}@${row.version}`) : none,
  );
}

function workers(fleet) {
  const meter = ({ busy, slots }) => [
    h("span.meter", h("i", { style: { width: `${Math.min(100, (100 * busy) / slots)}%` } })),
    `${number(busy)} / ${number(slots)}`,
  ];
  const about = (one) => h("small", `${one.pool} · pid ${one.pid} · ${one.queues.join(", ")}`);
  const columns = [
    [
      "Worker",
      (one) => [h("span", { title: one.host_instance_id }, one.node), one.draining && badge("draining"), about(one)],
      "wide",
    ],
    ["Slots", meter],
    ["Seen", (one) => time(one.seen_at), "number"],
  ];
  const rows = fleet.workers.toSorted((a, b) => a.host_instance_id.localeCompare(b.host_instance_id));
  const none = empty("No worker is running", "Start one with ", h("code", "depute -A module:app worker"), ".");
  return card("Workers", rows.length || null, rows.length ? table(columns, rows, (one) => one.host_instance_id) : none);
}

function failures(records) {
  const columns = [
    [
      "Attempt",
      (one) => [attemptLink(one.attempt_id, one.subagent_name), h("small", h("bdi", one.parent_session_id))],
      "wide",
    ],
    ["Status", status],
    ["Ended", (one) => time(one.terminal_at), "number"],
  ];
  const list = records.length
    ? table(columns, records, (one) => one.attempt_id)
    : empty("No failures", "Attempts that fail are listed here.");
  return card("Latest failures", records.length > 0 && listLink({ status: "failed" }, "All"), list);
}

export function overviewPage() {
  return {
    title: "Overview",
    section: "Overview",
    load: () =>
      Promise.all([get("overview"), get("throughput", { span }), get("attempts", { status: "failed", limit: 4 })]).then(
        (data) => (setClock(data[2].now), data),
      ),
    view: ([overview, history, failed]) => [
      h("h1.hidden", "Overview"),
      tiles(overview, history.periods),
      throughput(history),
      concerns(overview),
      queues(overview.load),
      h(".halves", workers(overview.fleet), failures(failed.records)),
    ],
  };
}
