// What needs a person, across the fleet.
import { act, button, wakeButton } from "./actions.js";
import { path, post } from "./api.js";
import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { attemptLink, badge, card, link, listLink, runLink, sessionLink, time } from "./parts.js";
import { concernList, questionRow } from "./questions.js";

const QUESTIONS = 5;

export function pauseButton(name, isPaused) {
  const [verb, text] = isPaused ? ["unpause", "Unpause"] : ["pause", "Pause"];
  return button(text, () => act(`${text}d ${name}.`, () => post(path`definitions/${name}/${verb}`)), "small");
}

function concern(key, state, label, lead, advice, action) {
  const text = h(".grow", h("p.lead", lead), h("p.muted", advice));
  return h("li", { key }, h(".label", badge(state, label)), text, h(".actions", action));
}

const full = concern("full", "failed", "Redis is full", "New work is refused, and attempts that delegate wait", [
  "Raise maxmemory, or drop ended work with ",
  h("code", "depute purge"),
  ".",
]);
const stalled = concern(
  "sweeps",
  "failed",
  "no sweeps",
  "Nothing recovers lost work or fires timers",
  "Start beat or a worker.",
);

const unserved = ({ queue, name, version, depth }) =>
  concern(
    `${queue}/${name}@${version}`,
    "unserved",
    "no worker",
    [listLink({ name, status: "open" }, counted(depth, "attempt")), ` of ${name} cannot start`],
    [`Start a worker that has version ${version} of it and serves the queue `, h("code", queue), "."],
  );

const paused = ({ name, held, ready, running }) =>
  concern(
    `paused ${name}`,
    "paused",
    "paused",
    [`The pause of ${name} holds `, listLink({ name, status: "open" }, counted(held, "attempt"))],
    `Ready to start: ${number(ready)}. Delayed or waiting: ${number(held - ready)}. Still running: ${number(running)}.`,
    pauseButton(name, true),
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
    ["Check whether its interrupted work took effect, then resume it. It stopped ", time(run.since), "."],
  );

const suppressed = ({ session_id, count, by }) =>
  concern(
    `suppressed ${session_id}`,
    "suppressed",
    "suppressed",
    // The store counts among a session's oldest 50 results.
    [
      count >= 50 && "At least ",
      counted(count, "result"),
      " in ",
      sessionLink(session_id),
      " will start no continuation",
    ],
    [by.startsWith("cancel_") ? "The session was cancelled" : ["Stopped after ", attemptLink(by)], "."],
    wakeButton(session_id, "small"),
  );

function theRest({ load, needs_recovery, needs_recovery_total, suppressed: sessions, suppressed_total }) {
  const lost = { status: "failed", kind: "workflow", error_type: "HostProcessLost" };
  return [
    load.questions > QUESTIONS && link("/questions", `All ${counted(load.questions, "question")}`),
    needs_recovery_total > needs_recovery.length &&
      listLink(lost, `${counted(needs_recovery_total, "run")} to recover`),
    suppressed_total > sessions.length && h("span", `Up to ${counted(suppressed_total, "session")} suppressed`),
  ];
}

export function concerns(overview) {
  const { fleet, load } = overview;
  const rows = [
    overview.is_full && full,
    fleet.counts.open > 0 && !overview.is_swept && stalled,
    ...load.backlogs.filter((row) => row.held_by === "unserved").map(unserved),
    ...overview.pauses.filter((pause) => pause.held > 0).map(paused),
    ...fleet.missing_machines.map(missing),
    ...overview.needs_recovery.map(recovery),
    ...overview.suppressed.map(suppressed),
    ...overview.questions.slice(0, QUESTIONS).map(questionRow),
  ].filter(Boolean);
  const calm = h("li.calm.good", { key: "calm" }, "Nothing. No question is open, and no work is stuck.");
  return card("Needs a person", theRest(overview), concernList(rows.length ? rows : calm));
}
