// Finding attempts, and the box at the top that goes to whatever has that id or name.
import { get, path, query } from "./api.js";
import { setClock } from "./format.js";

/** One call looks at a bounded number of records, so a search takes several. `goesOn` sees each partial result. */
export async function scan(filters, wanted, goesOn = () => true) {
  const found = { records: [], next: filters.cursor };
  do {
    const limit = Math.min(wanted - found.records.length, 250);
    const page = await get("attempts", { ...filters, count: "false", cursor: found.next, limit });
    setClock(page.now);
    found.records.push(...page.records);
    found.next = page.next;
  } while (found.next && found.records.length < wanted && goesOn(found));
  return found;
}

/** Of an exact id: "attempts" or "runs". */
export function sectionOf(text) {
  const prefix = /^(att|turn|run)_[0-9a-f]{20}$/.exec(text)?.[1];
  return prefix && (prefix === "run" ? "runs" : "attempts");
}

/** An id, a session and a name each have an index. Only other text is searched for record by record. */
export async function goTo(text) {
  const has = (filter) =>
    get("attempts", { ...filter, limit: 1, count: "false" }).then(
      (page) => page.records.length > 0,
      () => false,
    );
  if (sectionOf(text)) location.hash = path`/${sectionOf(text)}/${text}`;
  else if (text && (await has({ session_id: text }))) location.hash = path`/sessions/${text}`;
  else location.hash = `/attempts${query((await has({ name: text })) ? { name: text } : { text })}`;
}
