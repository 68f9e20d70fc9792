// The named limits: how much of each allowance is used, and how many steps wait for it.
import { get } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { badge, empty, heading, listLink, liveTable, meter, pager, time } from "../parts.js";

const dash = h("span.muted", "–");
const amount = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 100 ? 2 : 0 });
const windowOf = (name) => (one) =>
  one[name]
    ? [meter(one[name].used, one[name].amount), h("small", `${amount(one[name].used)} of ${one[name].allowed}`)]
    : dash;

const running = ({ running: count, concurrency }) =>
  concurrency ? [meter(count, concurrency), h("small", `${number(count)} of ${number(concurrency)}`)] : number(count);

function waiting({ waiting: count, per, tenant }) {
  const filters = { status: "waiting", meta: tenant && `${per}=${tenant}` };
  return count ? listLink(filters, badge("waiting", `${number(count)} waiting`)) : dash;
}

function tenantOf({ per, tenant, is_overridden, cooling_until }) {
  const name = tenant ? h("bdi", tenant) : h("span.muted", per ? `work with no ${per}` : "all work");
  const notes = [cooling_until && ["cools down, and opens ", time(cooling_until), ". "], is_overridden && "overridden"];
  return [name, h("small", notes)];
}

const COLUMNS = [
  ["Limit", (one) => one.limit, "strong"],
  ["For", tenantOf, "wide"],
  ["Waiters", waiting],
  ["Running", running],
  ["Requests", windowOf("requests")],
  ["Tokens", windowOf("tokens")],
  ["Cost", windowOf("cost")],
];

export function limitsPage({ cursor }) {
  function view({ allowances, next }) {
    const list = allowances.length
      ? liveTable(COLUMNS, allowances, (one) => `${one.limit}=${one.tenant ?? ""}`)
      : empty("No named limits", "Declare one with ", h("code", "app.limit"), ", and start a worker.");
    const about = "A tenant is listed while it uses its allowance, or has an override.";
    const pages = pager("/limits", { cursor }, next, "First", "More");
    return [heading(null, "Limits", null, about), h("section.card", list, pages)];
  }

  return { title: "Limits", section: "Limits", load: () => get("limits", { cursor }), view };
}
