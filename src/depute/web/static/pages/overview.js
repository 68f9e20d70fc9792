// The fleet at a glance.
import { refresh } from "../actions.js";
import { get, query } from "../api.js";
import { chart, legend } from "../chart.js";
import { concerns, pauseButton } from "../concerns.js";
import { h } from "../dom.js";
import { clock, counted, duration, number, relative, setClock, sum } from "../format.js";
import { badge, card, choices, empty, link, listLink, liveTable, meter, reason, time, tone } from "../parts.js";
import { failureTable } from "./failures.js";

const SPANS = { "10m": "10 min", "1h": "1 h", "6h": "6 h" };
const ENDINGS = ["completed", "failed", "cancelled"];
const FAILURES = 5;
let span = "10m";

const tile = (title, value, note, { href, kind } = {}) =>
  h(href ? "a.tile" : ".tile", { href, class: kind }, h("span", title), h("strong", value), h("small", note));

/** Each leads to the attempts that it counts. */
function endingTiles(periods) {
  const [since, total] = [periods[0].at, (field) => sum(periods, (period) => period[field])];
  const [completed, failed, turns] = ["completed", "failed", "turns_failed"].map(total);
  const share = failed ? `${((100 * failed) / (failed + completed)).toFixed(1)}%` : "jobs";
  return [
    tile("Completed", number(completed), `jobs in ${SPANS[span]}`, {
      href: `#/attempts${query({ status: "completed", kind: "job", ended_since: since })}`,
    }),
    tile("Failed", number(failed), `${share} in ${SPANS[span]}`, {
      href: `#/failures${query({ since })}`,
      kind: failed > 0 && "bad",
    }),
    tile("Turns", number(total("turns_completed")), `and ${number(turns)} that failed`, {
      href: turns
        ? `#/failures${query({ kind: "turn", since })}`
        : `#/attempts${query({ status: "completed", kind: "turn", ended_since: since })}`,
      kind: turns > 0 && "warn",
    }),
  ];
}

function tiles({ fleet, load, has_beat, is_swept }, periods) {
  const queued = sum(load.backlogs, (row) => row.depth);
  const wait = Math.max(0, ...load.backlogs.map((row) => row.oldest_wait_seconds));
  const [busy, slots] = ["busy", "slots"].map((field) => sum(fleet.workers, (worker) => worker[field]));
  const beat = has_beat ? "Ticking" : fleet.beat_at ? "Silent" : "None";
  const noBeat = is_swept ? "workers stand in" : "never seen";
  const room = slots ? `of ${number(slots)} on ${counted(fleet.workers.length, "worker")}` : "no worker";
  return h(
    ".tiles",
    tile("Open", number(fleet.counts.open), "jobs and turns", { href: "#/attempts?status=open" }),
    tile("Queued", number(queued), queued ? `oldest for ${duration(wait)}` : "nothing is ready"),
    endingTiles(periods),
    tile("Slots in use", number(busy), room),
    tile("Beat", beat, fleet.beat_at ? `last tick ${relative(fleet.beat_at)}` : noBeat, {
      kind: has_beat ? "good" : fleet.beat_at && (is_swept ? "warn" : "bad"),
    }),
  );
}

function throughput({ periods, step_seconds }) {
  function choose(chosen) {
    span = chosen;
    refresh();
  }
  const series = ENDINGS.map((name) => ({ name, kind: tone(name) }));
  const bars = periods.map((period) => ({ label: clock(period.at), values: ENDINGS.map((ending) => period[ending]) }));
  const marks = [...[0, 15, 30, 45].map((at) => bars[at].label.slice(0, 5)), "now"];
  const step = step_seconds < 60 ? `${step_seconds} s` : `${step_seconds / 60} min`;
  return card(
    "Throughput",
    [`jobs per ${step}`, legend(series), choices("Time span", SPANS, span, choose)],
    chart({ label: "Jobs that ended, over time", series, bars, marks, nothing: "No job has ended in this time" }),
  );
}

function queues({ load: { backlogs, totals, turn_names }, pauses }) {
  const pauseOf = (row) => pauses.find((pause) => pause.name === row.name);
  const count = (value) => h("span", { class: !value && "muted" }, number(value ?? 0));
  const total = (event) => (row) => count(totals[row.name]?.[event]);
  const name = (row) => [
    listLink({ name: row.name }, row.name),
    turn_names.includes(row.name) && h("span.tag", "turns"),
    h("span.muted", ` v${row.version}`),
  ];
  const state = (row) => [
    row.held_by !== "paused" && (row.held_by ? badge(row.held_by, reason(row.held_by)[0]) : badge("serving")),
    pauseOf(row) && [" ", badge("paused", `paused, holds ${number(pauseOf(row).held)}`)],
  ];
  const columns = [
    ["Definition", name, "strong"],
    ["Queue", (row) => h("code", row.queue)],
    ["State", state],
    ["Ready", (row) => count(row.depth), "number"],
    ["Oldest wait", (row) => (row.depth ? duration(row.oldest_wait_seconds) : "–"), "number"],
    ["Completed", total("completed"), "number"],
    ["Failed", total("failed"), "number"],
    ["", (row) => (row.held_by !== "unserved" || pauseOf(row)) && pauseButton(row.name, pauseOf(row)), "number"],
  ];
  const keyOf = (row) => `${row.name} ${row.version} ${row.queue}`;
  const rows = backlogs.toSorted((a, b) => keyOf(a).localeCompare(keyOf(b)));
  const none = empty("No definitions yet", "A worker publishes its subagents and workflows when it starts.");
  return card("Queues", null, rows.length ? liveTable(columns, rows, keyOf) : none);
}

function workers(fleet) {
  const about = (one) => h("small", `${one.pool} · pid ${one.pid} · ${one.queues.join(", ")}`);
  const columns = [
    [
      "Worker",
      (one) => [h("span", { title: one.host_instance_id }, one.node), one.draining && badge("draining"), about(one)],
      "wide",
    ],
    ["Slots", ({ busy, slots }) => [meter(busy, slots), `${number(busy)} / ${number(slots)}`]],
    ["Seen", (one) => time(one.seen_at), "number"],
  ];
  const rows = fleet.workers.toSorted((a, b) => a.host_instance_id.localeCompare(b.host_instance_id));
  const none = empty("No worker is running", "Start one with ", h("code", "depute -A module:app worker"), ".");
  const list = rows.length ? liveTable(columns, rows, (one) => one.host_instance_id) : none;
  return card("Workers", rows.length || null, list);
}

function failures(pages) {
  const records = pages.flatMap((page) => page.records);
  records.sort((a, b) => Date.parse(b.terminal_at) - Date.parse(a.terminal_at));
  const none = empty("No failures", "Attempts that fail are listed here.");
  const all = records.length > 0 && link(`/failures${query({ kind: !pages[0].count && "turn" })}`, "All");
  return card("Latest failures", all, records.length ? failureTable(records.slice(0, FAILURES)) : none);
}

export function overviewPage() {
  async function load() {
    const failed = ["job", "turn"].map((kind) => get("failures", { kind, limit: FAILURES }));
    const data = await Promise.all([get("overview"), get("throughput", { span }), ...failed]);
    setClock(data[0].fleet.now);
    return data;
  }

  const view = ([overview, history, ...failed]) => [
    h("h1.hidden", "Overview"),
    tiles(overview, history.periods),
    throughput(history),
    concerns(overview),
    queues(overview),
    h(".halves", workers(overview.fleet), failures(failed)),
  ];

  return { title: "Overview", section: "Overview", load, view };
}
