// An attempt's life: a track for each owner, and the transitions in order.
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

function tracks(record) {
  const total = Math.max(between(record.accepted_at, record.terminal_at), 0.001);
  const share = (from, to) => `${(100 * between(from, to)) / total}%`;
  const found = new Map();
  record.timeline.forEach((step, index) => {
    const next = record.timeline[index + 1];
    if (!next && record.terminal_at) return;
    const generation = (!DISOWNING.includes(step.event) && step.fencing_generation) || 0;
    const track = found.get(generation) ?? { generation, host: generation && step.host_instance_id, spans: [] };
    const style = { left: share(record.accepted_at, step.at), width: share(step.at, next?.at) };
    const title = `${generation ? step.event : "no owner"} for ${duration(between(step.at, next?.at))}`;
    const end = generation && next && tone(next.event) === "bad" && "broken";
    track.spans.push(h("i", { class: `${generation ? tone(step.event) : "quiet"} ${end || ""}`, style, title }));
    found.set(generation, track);
  });
  const row = ({ generation, host, spans }) => [
    h(".owner", generation ? [`Generation ${generation} `, h("code.muted", host)] : h("span.muted", "No owner")),
    h(".track", spans),
  ];
  return h(".tracks", [...found.values()].map(row));
}

export function timeline(record) {
  const row = (step) =>
    h(
      "li",
      { class: tone(step.event) },
      h("span", TOLD[step.event] ?? step.event),
      h("span.muted.grow", step.fencing_generation && `generation ${step.fencing_generation}`),
      h("span.muted", `+${duration(between(record.accepted_at, step.at))}`),
      h("time.muted", { datetime: step.at, title: new Date(step.at).toLocaleString() }, clock(step.at)),
    );
  return [tracks(record), h("ol.transitions", record.timeline.map(row))];
}
