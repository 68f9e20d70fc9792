// Who had an attempt and when, from the transitions in its record.
import { h } from "./dom.js";
import { between, clock, duration } from "./format.js";
import { tone } from "./parts.js";

const DISOWNING = ["lost", "handed_over", "retry", "unloaded", "displaced", "continued"];
const TOLD = {
  accepted: "Accepted",
  starting: "Claimed",
  running: "Running",
  waiting: "Waiting",
  lost: "Its worker was lost",
  displaced: "Put back in line by an explicit turn",
  continued: "Continued as new",
  handed_over: "Handed over by a stopping worker",
  retry: "Raised, to be retried",
  unloaded: "Unloaded while waiting",
  diverged: "Its replay took another path",
  cancelling: "Asked to stop",
  completed: "Completed",
  failed: "Failed",
  cancelled: "Cancelled",
};
const MARKS = {
  lost: ["takeover", "Its worker had died or frozen. Finished steps were kept, and those under way ran again."],
  handed_over: ["takeover", "Its worker was stopping. Finished steps were kept, and those under way ran again."],
  diverged: ["diverged", "The code did not make the calls that it made before. The worker's log says where."],
  retry: ["retry", "The function raised, and was called again. Finished steps were kept."],
  displaced: ["displaced", "It gave way, and runs again once that turn has ended."],
  cancelling: ["cancel", "Its code got the cancel, and had the grace period to stop."],
};

/** The transitions that belong among an attempt's calls, as rows. */
export function marks({ timeline }) {
  return timeline.flatMap(({ event, at, fencing_generation: generation }, index) => {
    if (!MARKS[event]) return [];
    const [kind, about] = MARKS[event];
    const next = kind === "takeover" && timeline.slice(index + 1).find((one) => one.fencing_generation > generation);
    const why = event === "lost" ? "a lost worker" : "a hand-over";
    const name = next ? `Generation ${next.fencing_generation}, after ${why}` : TOLD[event];
    const state = event === "lost" ? "failed" : "waiting";
    return { id: `${event} ${at}`, isMark: true, kind, name, about, state, depth: 0, started_ms: Date.parse(at) };
  });
}

/** A stretch for each owner. `place(from, to)` gives the style of one. */
export function ownerTrack({ timeline }, place) {
  const stretches = new Map();
  timeline.forEach(({ event, at, fencing_generation: generation, host_instance_id: host }, index) => {
    if (!generation || DISOWNING.includes(event)) return;
    const stretch = stretches.get(generation) ?? { generation, host, from: Date.parse(at) };
    const next = timeline[index + 1];
    const hasEnded = ["completed", "failed", "cancelled"].includes(event);
    const to = next ? Date.parse(next.at) : hasEnded ? Date.parse(at) : null;
    stretches.set(generation, { ...stretch, to });
  });
  const stretch = ({ generation, host, from, to }) =>
    h(
      "span.stretch",
      { style: place(from, to), title: `Generation ${generation}, on ${host}` },
      `Generation ${generation}`,
    );
  return [...stretches.values()].map(stretch);
}

export function transitions(record) {
  const row = (step) =>
    h(
      "li",
      { class: tone(step.event) },
      h("span", TOLD[step.event] ?? step.event),
      h(
        "span.muted.grow",
        step.fencing_generation && `generation ${step.fencing_generation}, ${step.host_instance_id}`,
      ),
      h("span.muted", `+${duration(between(record.accepted_at, step.at))}`),
      h("time.muted", { datetime: step.at, title: new Date(step.at).toLocaleString() }, clock(step.at)),
    );
  const list = h("ol.transitions", { tabindex: 0 }, record.timeline.map(row));
  return h("details.life", h("summary", "Transitions"), list);
}
