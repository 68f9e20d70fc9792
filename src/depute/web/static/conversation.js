// A session's conversation, as a chat.
import { cancelButton } from "./actions.js";
import { path } from "./api.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { attemptLink, badge, card } from "./parts.js";

const SPEAKERS = { user: "User", assistant: "Assistant" };
const ASIDES = { results: "Results that it was told of", other: "Another entry" };
const KINDS = { message: "Message", continuation: "Woken by results", explicit: "Explicit turn" };

function line({ role, text, left_out }, kind) {
  const rest = left_out > 0 && h("span.muted", ` … and ${number(left_out)} more characters`);
  if (role in SPEAKERS)
    return h(
      ".said",
      { class: `${role} ${kind ?? ""}` },
      h("small", SPEAKERS[role]),
      h("p", { dir: "auto" }, text, rest),
    );
  const summary = h("summary", ASIDES[role], role === "other" && h("code", text.slice(0, 120)));
  return h("details", summary, h("pre.block.short", { tabindex: 0 }, text, rest));
}

function turn({ turn_id, attempt_id, kind, status, error_type, position, is_queued, lines, draft }) {
  const name = KINDS[kind] ?? "Earlier";
  const url = path`attempts/${attempt_id}`;
  const stop = is_queued
    ? cancelButton("Withdraw message", url, "It gets no reply, and does not join the transcript.", "small")
    : cancelButton("Stop turn", url, "It ends with no reply. The messages that wait go on.", "small");
  const head = h(
    ".head",
    attempt_id ? attemptLink(attempt_id, name) : name,
    is_queued ? badge("waiting", "queued") : status !== "completed" && badge(status),
    status === "failed" && h("bdi.problem", error_type),
    attempt_id && ["waiting", "running"].includes(status) && stop,
  );
  const said = lines.map((one) => line(one, is_queued ? "unsettled" : null));
  return h("li", { key: turn_id ?? `at ${position}` }, head, said, draft && line(draft, "unsettled"));
}

/** `pages` are buttons for the turns before and after these. */
export function conversation(turns, pages) {
  const queued = turns.filter((one) => one.is_queued).length;
  const aside = [queued > 0 && `${number(queued)} queued`, pages];
  // A reversed column starts at its end, where the latest turn is, and stays there as turns arrive.
  const chat = h(
    ".chat",
    { tabindex: 0, role: "log", "aria-label": "Turns" },
    h("ol", { "data-steady": "" }, turns.map(turn)),
  );
  return card("Conversation", aside, chat);
}
