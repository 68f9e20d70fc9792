// Every open question, oldest first.
import { get } from "../api.js";
import { h } from "../dom.js";
import { empty, heading, pager, sessionLink } from "../parts.js";
import { concernList, questionRow } from "../questions.js";

export function questionsPage({ session_id, cursor }) {
  function view({ questions, next }) {
    const none = h("li", { key: "none" }, h(".grow", empty(cursor || next ? "No more here" : "No question is open")));
    return [
      heading(null, "Questions", null, ["Oldest first", session_id && [", in ", sessionLink(session_id)]]),
      h(
        "section.card",
        concernList(questions.length ? questions.map(questionRow) : none),
        pager("/questions", { session_id, cursor }, next, "Oldest", "Newer"),
      ),
    ];
  }

  return { title: "Questions", section: "Questions", load: () => get("questions", { session_id, cursor }), view };
}
