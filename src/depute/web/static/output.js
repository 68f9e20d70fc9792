// An attempt's live output. It resumes where it was after a broken connection.
import { redraw } from "./actions.js";
import { events, path } from "./api.js";
import { h } from "./dom.js";

const KEPT_CHARACTERS = 200_000;
const RETRY_MS = 1000;
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[ -/]*[0-~])|[\x00-\x08\x0b\x0c\x0e-\x1f]/g;

/** Without colours, and with only the last state of a line that was redrawn. */
const plain = (text) =>
  text
    .replace(ESCAPES, "")
    .split("\n")
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n");

export function followOutput(attemptId) {
  const stop = new AbortController();
  let [text, lastId, frame] = ["", null, null];

  function show() {
    const before = document.getElementById("output");
    const follows = !before || before.scrollHeight - before.scrollTop - before.clientHeight < 24;
    frame = null;
    redraw();
    if (follows) document.getElementById("output")?.scrollTo(0, 1e9);
  }

  async function follow() {
    try {
      for await (const { event, id, data } of events(path`attempts/${attemptId}/output`, lastId, stop.signal)) {
        if (event === "end") return;
        const note = data.gap ? "[some output is no longer kept]" : data.restarted && "[it ran again from here]";
        text = (text + (note ? `${text && "\n"}${note}\n` : "") + data.text).slice(-KEPT_CHARACTERS);
        lastId = id;
        frame ??= requestAnimationFrame(show);
      }
    } catch {
      // The page's own refresh reports what is wrong.
    }
    if (!stop.signal.aborted) setTimeout(follow, RETRY_MS);
  }

  follow();
  return {
    close: () => stop.abort(),
    view: () => text && h("pre.block.terminal", { id: "output", tabindex: 0 }, plain(text)),
  };
}
