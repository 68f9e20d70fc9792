// The rows of a timeline: which are shown, and how one is drawn.
import { h } from "./dom.js";
import { cost, duration, number } from "./format.js";

export const ROW_HEIGHT = 32;
const TONES = { completed: "good", failed: "bad", interrupted: "bad", running: "busy", waiting: "warn" };
const WAITS = ["wait", "sleep", "question", "signal"];

export const toneOf = (row) => TONES[row.state] ?? "quiet";
export const isOpen = (row) => !row.isMark && ["running", "waiting"].includes(row.state);
export const kindOf = (row) => (row.kind === "group" && !row.id.includes("#") ? "fan-out" : row.kind);

export function nameOf({ kind, name }) {
  const plain = {
    wait: "for children",
    sleep: "",
    messages: "steering",
    unread: "steering, not read",
    model: "request",
  };
  return ["wait", "sleep", "message", "model"].includes(kind) && Object.hasOwn(plain, name) ? plain[name] : name;
}

/** In seconds, or null if that is not known. */
export function lengthOf(row, now) {
  const end = row.ended_ms ?? (isOpen(row) && now);
  return row.started_ms && end ? (end - row.started_ms) / 1000 : null;
}

/** Puts each mark before the first outermost row that began after it, and tells each row of its parent. */
export function arrange(rows, marks) {
  const [all, around, pending] = [[], [], [...marks]];
  for (const row of rows) {
    while (!row.depth && pending[0]?.started_ms < (row.started_ms ?? 0)) all.push(pending.shift());
    around[row.depth] = row;
    row.parent = around[row.depth - 1];
    all.push(row);
  }
  return [...all, ...pending];
}

/** Calls such as `spend` and `now` are left out unless they are asked for, or went wrong. */
export function shownRows(all, collapsed, withCalls) {
  const [shown, parents] = [new Set(), new Set()];
  for (const row of all) {
    const isWanted = withCalls || row.kind !== "call" || row.state !== "completed";
    if (!isWanted || (row.parent && !shown.has(row.parent))) continue;
    parents.add(row.parent);
    if (!collapsed.has(row.parent?.id)) shown.add(row);
  }
  return { list: [...shown], parents };
}

/** The innermost of the rows that failed last, or else of those that are under way. */
export function firstToShow(all, status) {
  const isLive = !["completed", "failed", "cancelled"].includes(status);
  const wanted = isLive ? ["running", "waiting"] : status === "completed" ? [] : ["interrupted", "failed"];
  const candidates = all.filter((row) => !row.isMark && wanted.includes(row.state));
  let found;
  for (;;) {
    const inside = candidates.filter((row) => row.parent === found);
    if (!inside.length) return found;
    // A step that failed explains more than its siblings, which the failure cut short.
    const failed = status === "failed" ? inside.filter((row) => row.state === "failed") : [];
    const end = (row) => row.ended_ms ?? 0;
    found = (failed.length ? failed : inside).reduce((last, row) => (end(row) >= end(last) ? row : last));
  }
}

/** `axis` has the `start` and `now`, and `place(from, to)`. `how` has the rest of what the list knows of the row. */
export function rowView(row, axis, how) {
  const seconds = lengthOf(row, axis.now);
  const isKept = !isOpen(row) && (row.ended_ms ?? Infinity) < axis.start;
  const style = row.started_ms && axis.place(row.started_ms, row.ended_ms ?? (isOpen(row) ? null : row.started_ms));
  const shape = row.isMark ? "mark" : WAITS.includes(row.kind) ? "pause" : row.kind === "group" && "group";
  const bar = isKept ? h("span.muted", "kept from earlier") : style && h("i", { class: shape, style });
  const twist = {
    class: how.isParent && (how.isCollapsed ? "closed" : "open"),
    onclick: how.isParent ? how.toggle : null,
  };
  const props = {
    key: row.id,
    id: `row-${how.index}`,
    role: "treeitem",
    class: `${toneOf(row)} ${row.isMark ? "is-mark" : row.state}`,
    style: { top: `${how.index * ROW_HEIGHT}px` },
    onclick: how.select,
    "aria-level": row.depth + 1,
    "aria-selected": String(how.isSelected),
    "aria-expanded": how.isParent && String(!how.isCollapsed),
  };
  return h(
    ".line",
    props,
    h(
      ".what",
      { style: { paddingLeft: `${Math.min(row.depth, 8) * 16}px` } },
      h("span.twist", twist),
      h("span.kind", kindOf(row)),
      h("bdi.name", nameOf(row)),
      !row.isMark && h("span.state", { class: row.state === "completed" && "hidden" }, row.state),
      row.tries && h("span.tag", `${row.tries} tries`),
      h("bdi.preview", row.preview),
    ),
    h(".lane", bar),
    h(".figure", seconds !== null && duration(seconds)),
    h(".figure.spent", row.tokens && number(row.tokens)),
    h(".figure.spent", row.cost && cost(row.cost)),
  );
}
