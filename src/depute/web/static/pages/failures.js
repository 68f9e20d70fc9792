// The failures of a period: by cause, and by when they happened.
import { get, query } from "../api.js";
import { retryAllButton } from "../bulk.js";
import { h } from "../dom.js";
import { counted, number, setClock } from "../format.js";
import { attemptLink, busy, card, choices, empty, heading, listLink, liveTable, pager, time } from "../parts.js";
import { slow } from "../slow.js";
import { kindNote, retryNote } from "./attempts.js";

const SPANS = { "10m": "10 min", "1h": "1 h", "6h": "6 h", "1d": "1 d", "": "All" };
const KINDS = { job: "Jobs", turn: "Turns" };

export function failureTable(records) {
  const name = (one) => [attemptLink(one.attempt_id, one.subagent_name), kindNote(one), retryNote(one)];
  const columns = [
    ["Attempt", (one) => [name(one), h("small", h("bdi", one.parent_session_id))], "wide"],
    ["Error", (one) => h("bdi", one.error_type ?? "unknown"), "error"],
    ["Failed", (one) => time(one.terminal_at), "number"],
  ];
  return liveTable(columns, records, (one) => one.attempt_id);
}

export function failuresPage({ kind = "job", since = "", cursor }) {
  const causes = slow(() => get("failures/causes", { kind, since }));
  const matching = (more) => ({ status: "failed", kind, ended_since: since, ...more });
  const go = (changes) => (location.hash = `/failures${query({ kind, since, ...changes })}`);

  async function load() {
    causes.renew();
    const page = await get("failures", { kind, since, cursor });
    setClock(page.now);
    return { ...page, count: page.count ?? (await get("failures", { kind, since, limit: 1 })).count };
  }

  function byCause() {
    if (!causes.value) return card("By cause", null, h("p.note", causes.problem?.message ?? busy("Counting…")));
    const { causes: rows, total } = causes.value;
    const own = ({ name, error_type }) => matching({ name, error_type });
    const columns = [
      ["Failures", (row) => listLink(own(row), number(row.count)), "number strong"],
      ["Error", (row) => [h("bdi", row.error_type ?? "unknown"), h("small", h("bdi", row.last_error))], "wide"],
      ["Definition", (row) => row.name, "strong"],
      ["Latest", (row) => attemptLink(row.last_attempt_id, time(row.last_at)), "number"],
      ["", (row) => row.error_type && retryAllButton(own(row), "Retry", "small"), "number"],
    ];
    const aside =
      total > rows.length ? `the ${rows.length} most frequent of ${number(total)}` : counted(total, "cause");
    return card(
      "By cause",
      aside,
      liveTable(columns, rows, (row) => `${row.name} ${row.error_type}`),
    );
  }

  function view({ records, next, count }) {
    const from = Date.parse(since) && !(since in SPANS) ? new Date(since).toLocaleString() : since;
    const spans = since in SPANS ? SPANS : { [since]: `Since ${from}`, ...SPANS };
    const controls = h(
      ".actions",
      choices("Kind", KINDS, kind, (chosen) => go({ kind: chosen })),
      choices("Failed in the last", spans, since, (chosen) => go({ since: chosen })),
    );
    const retry = count > 0 && retryAllButton(matching(), "Retry all that match");
    const top = [heading(null, "Failures", null, `${counted(count, kind)} failed`, retry), controls];
    if (!count) return [top, h(".card", empty("No failures", "None that is still stored failed in this time."))];
    const pages = pager("/failures", { kind, since, cursor }, next, "Latest", "Earlier");
    return [top, byCause(), card("Latest first", listLink(matching(), "More filters"), failureTable(records), pages)];
  }

  return { title: "Failures", section: "Failures", load, view };
}
