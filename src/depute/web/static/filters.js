// The form that narrows the list of attempts. Its fields are those of the page's address.
import { field, refresh } from "./actions.js";
import { query } from "./api.js";
import { h } from "./dom.js";
import { choices } from "./parts.js";

const STATUSES = {
  "": "All",
  open: "Open",
  running: "Running",
  waiting: "Waiting",
  completed: "Completed",
  failed: "Failed",
  cancelled: "Cancelled",
};
const KINDS = {
  "": "Any",
  job: "Jobs",
  subagent: "Subagents",
  workflow: "Workflows",
  command: "Commands",
  turn: "Turns",
};
const AGES = ["10m", "1h", "6h", "1d", "7d"];

/** The address has all the pairs of metadata in one field, parted by commas. The API takes each by itself. */
export const forApi = ({ meta, ...filters }) => ({ ...filters, meta: meta?.split(/,\s*(?=[^,=]+=)/) });

export function filterForm(filters) {
  function go(form, status) {
    const { basis, since, until, ...typed } = Object.fromEntries(new FormData(form));
    const times = { [`${basis}since`]: since.trim(), [`${basis}until`]: until.trim() };
    location.hash = `/attempts${query({ status, ...typed, ...times })}`;
    refresh();
  }
  const basis = filters.ended_since || filters.ended_until ? "ended_" : "";
  const input = (label, name, placeholder, more) =>
    field(label, h("input", { name, placeholder, value: filters[name], autocomplete: "off", ...more }));
  const moment = (label, name, hint) => input(label, name, hint, { value: filters[basis + name], list: "ages" });
  function select(label, name, options, chosen) {
    const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
    return field(label, h("select", { name }, Object.entries(options).map(option)));
  }
  const onsubmit = (event) => (event.preventDefault(), go(event.target, filters.status));
  const ages = AGES.map((value) => h("option", { value }));
  return h(
    "form.filters",
    { id: "filters", "aria-label": "Filters", onsubmit },
    choices("Status", STATUSES, filters.status ?? "", (status) => go(document.forms.filters, status)),
    h(
      ".fields",
      input("Any text", "text", "An id, or a part"),
      input("Exact name", "name"),
      input("Exact session", "session_id"),
      input("Metadata", "meta", "tenant=acme, plan=pro"),
      input("Error type", "error_type", "A class, as KeyError"),
      select("Kind", "kind", KINDS, filters.kind ?? ""),
      select("Time of", "basis", { "": "Acceptance", ended_: "Ending" }, basis),
      moment("Since", "since", "2h, or 2025-06-01T09:00Z"),
      moment("Until", "until", "Now"),
      h("button.button.primary", "Search"),
    ),
    h("datalist", { id: "ages" }, ages),
  );
}
