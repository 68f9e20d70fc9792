// A session's tree of agents.
import { cancelButton, questionRow, refresh } from "../actions.js";
import { get, path } from "../api.js";
import { h } from "../dom.js";
import { between, counted, now, number, sum } from "../format.js";
import { badge, card, empty, heading, listLink, status, table, tone } from "../parts.js";
import { elapsed, findAttempts, kindNote, pageLink, tokens } from "./attempts.js";

const PAGE = 200;

/** Oldest first, each followed by its descendants. One whose parent is not among them stands at the top. */
function branches(records) {
  const children = new Map([[null, []], ...records.map((record) => [record.attempt_id, []])]);
  for (const record of records.toReversed()) {
    (children.get(record.parent_attempt_id ?? record.parent_run_id) ?? children.get(null)).push(record);
  }
  const under = (id, guides) =>
    children.get(id).flatMap((record, index, all) => {
      const isLast = index === all.length - 1;
      const [own, below] = id ? [[isLast ? "last" : "fork"], [isLast ? "none" : "line"]] : [[], []];
      return [{ ...record, guides: [...guides, ...own] }, ...under(record.attempt_id, [...guides, ...below])];
    });
  return under(null, []);
}

export function delivery(record) {
  if (record.kind === "turn" || !record.terminal_at) return null;
  return badge(record.automatic_continuation_suppressed_by_run_id ? "suppressed" : record.delivery_status);
}

export function tree(records) {
  const start = new Date(Math.min(...records.map((record) => Date.parse(record.accepted_at)))).toISOString();
  const end = Math.max(...records.map((record) => (record.terminal_at ? Date.parse(record.terminal_at) : now())));
  const share = (from, to) => `${(100_000 * between(from, to)) / Math.max(end - Date.parse(start), 1)}%`;
  const span = (kind, from, to) => h("i", { class: kind, style: { left: share(start, from), width: share(from, to) } });
  const bar = ({ accepted_at, started_at, terminal_at, execution_status }) =>
    h(
      ".track",
      span("quiet", accepted_at, started_at ?? terminal_at),
      started_at && span(tone(execution_status), started_at, terminal_at),
    );
  const name = (record) => [
    record.guides.map((guide) => h("i.guide", { class: guide })),
    pageLink(record),
    kindNote(record),
    record.role !== "custom" && h("span.tag", record.role),
    record.agent_id !== record.attempt_id && record.kind !== "workflow" && h("bdi.tag", record.agent_id),
  ];
  const columns = [
    ["Agent", name, "strong branch"],
    ["Status", status],
    ["Result", delivery],
    ["When", bar, "when"],
    ["Tokens", tokens, "number"],
    ["Took", elapsed, "number"],
  ];
  return table(columns, branches(records), (record) => record.attempt_id);
}

export function sessionPage(id) {
  let wanted = PAGE;

  function showMore() {
    wanted += PAGE;
    refresh();
  }

  function view([{ records, next }, { questions }]) {
    const open = records.filter((record) => !record.terminal_at).length;
    // What an agent's children spend is already in its own usage.
    const agents = new Set(records.filter((record) => record.kind !== "turn").map((record) => record.attempt_id));
    const spent = sum(records, (record) => (agents.has(record.parent_run_id) ? 0 : record.usage.tokens));
    const summary = [
      (next ? "The latest " : "") + counted(records.length, "attempt"),
      `${number(open)} open`,
      counted(spent, "token"),
    ];
    const text = "All that it has accepted so far is cancelled, and none of it starts a continuation.";
    const cancel = (open > 0 || next) && cancelButton("Cancel session", path`sessions/${id}`, text);
    const more = next && h("footer", h("button.button.small", { onclick: showMore }, "Show older attempts"));
    const none = empty("This session has no attempts", "It has delegated nothing yet, or its records have expired.");
    return [
      heading("Session", h("bdi", id), null, records.length > 0 && summary.join(" · "), cancel),
      questions.length > 0 && card("Needs a person", questions.length, h("ul.concerns", questions.map(questionRow))),
      card(
        "Agent tree",
        records.length > 0 && listLink({ session_id: id }, "As a list"),
        records.length ? tree(records) : none,
        more,
      ),
    ];
  }

  const load = () =>
    Promise.all([findAttempts({ session_id: id }, wanted, Infinity), get("questions", { session_id: id })]);
  return { title: id, section: "Attempts", load, view };
}
