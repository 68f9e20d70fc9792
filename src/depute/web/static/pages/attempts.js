// The searchable list of attempts.
import { refresh } from "../actions.js";
import { get, query } from "../api.js";
import { h } from "../dom.js";
import { between, counted, duration, number, setClock } from "../format.js";
import { attemptLink, choices, empty, heading, link, runLink, sessionLink, status, table, time } from "../parts.js";

const PAGE = 50;
const CALLS = 4;
const STATUSES = {
  "": "All",
  open: "Open",
  running: "Running",
  waiting: "Waiting",
  completed: "Completed",
  failed: "Failed",
  cancelled: "Cancelled",
};

export const elapsed = (record) => (record.started_at ? duration(between(record.started_at, record.terminal_at)) : "–");
export const tokens = (record) => (record.usage.tokens ? number(record.usage.tokens) : "–");
export const kindNote = (record) => record.kind !== "subagent" && h("span.tag", record.kind);
export const pageLink = (record) =>
  record.kind === "workflow" && record.child_run_id
    ? runLink(record.child_run_id, record.subagent_name)
    : attemptLink(record.attempt_id, record.subagent_name);

/** One call looks at a bounded number of records, so a search takes several. */
export async function findAttempts(filters, wanted, calls = CALLS) {
  const found = { records: [], next: filters.cursor };
  do {
    const page = await get("attempts", {
      ...filters,
      count: "false",
      cursor: found.next,
      limit: Math.min(wanted - found.records.length, 250),
    });
    setClock(page.now);
    found.records.push(...page.records);
    found.next = page.next;
  } while (found.next && found.records.length < wanted && --calls > 0);
  return found;
}

const COLUMNS = [
  ["Name", (record) => [pageLink(record), kindNote(record)], "strong"],
  ["Status", status],
  ["Session", (record) => sessionLink(record.parent_session_id), "wide"],
  ["Attempt", (record) => attemptLink(record.attempt_id), "faint"],
  ["Tokens", tokens, "number"],
  ["Took", elapsed, "number"],
  ["Accepted", (record) => time(record.accepted_at), "number"],
];

export function attemptsPage(filters) {
  const address = (changes) => `/attempts${query({ ...filters, cursor: null, ...changes })}`;
  const go = (changes) => (location.hash = address(changes));
  const title = filters.kind === "workflow" ? "Workflows" : "Attempts";

  function controls() {
    function onsubmit(event) {
      event.preventDefault();
      go(Object.fromEntries(new FormData(event.target)));
      refresh();
    }
    const input = (name, placeholder) =>
      h("input", { name, placeholder, "aria-label": placeholder, value: filters[name] });
    const fields = [input("text", "Any text"), input("name", "Exact name"), input("session_id", "Exact session")];
    const form = h("form", { onsubmit }, fields, h("button.button", "Search"));
    return h(
      ".filters",
      choices("Status", STATUSES, filters.status ?? "", (chosen) => go({ status: chosen })),
      form,
    );
  }

  function nothing(next) {
    if (next)
      return empty(
        "No match among these attempts",
        "Older ones are still to be searched. An exact name or session finds any at once.",
      );
    if (["text", "name", "session_id", "status", "cursor"].some((name) => filters[name])) {
      return empty("Nothing matches", link(`/attempts${query({ kind: filters.kind })}`, "Clear the filters"));
    }
    const command = filters.kind === "workflow" ? "depute start NAME" : "depute delegate NAME INPUT";
    return empty(`No ${title.toLowerCase()} yet`, "Try ", h("code", command), ".");
  }

  function view({ records, next }) {
    const newest = filters.cursor && link(address({}), "← Newest");
    const pager = h(
      "footer",
      h("span.muted.grow", counted(records.length, "attempt")),
      newest,
      next && link(address({ cursor: next }), "Older →"),
    );
    const list = records.length ? table(COLUMNS, records, (record) => record.attempt_id) : nothing(next);
    return [heading(null, title), controls(), h("section.card", list, Boolean(records.length || next) && pager)];
  }

  return { title, section: title, load: () => findAttempts(filters, PAGE), view };
}
