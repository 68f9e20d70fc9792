// A value or an error that can be read whole, and copied.
import { act, redraw } from "./actions.js";
import { h } from "./dom.js";
import { asText, number } from "./format.js";

// Laying out more takes the browser long, so the rest waits until it is asked for.
const FIRST_CHARACTERS = 100_000;

/** `navigator.clipboard` is missing from a page that another machine serves over plain HTTP. */
function copy(text) {
  function put(event) {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  }
  document.addEventListener("copy", put);
  const hasCopied = document.execCommand("copy");
  document.removeEventListener("copy", put);
  if (!hasCopied) throw new Error("The browser refused to copy. Select the text instead.");
}

export const smallButton = (text, onclick, label) =>
  h("button.button.small", { type: "button", onclick, "aria-label": label }, text);

/** One page's values. `of(name, value, kind)` gives the `copy` button and the `body` of one. */
export function valueViews() {
  const known = new Map();
  return function of(name, value, kind) {
    const earlier = known.get(name);
    if (!earlier || earlier.value !== value) {
      const text = asText(value);
      known.set(name, { value, text, isWhole: earlier?.text === text && earlier.isWhole });
    }
    const state = known.get(name);
    const more = state.isWhole ? 0 : state.text.length - FIRST_CHARACTERS;
    const showAll = () => ((state.isWhole = true), redraw());
    return {
      copy: smallButton("Copy", () => act("Copied.", () => copy(state.text)), `Copy the ${name}`),
      body: [
        h("pre.block", { class: kind, tabindex: 0 }, more > 0 ? state.text.slice(0, FIRST_CHARACTERS) : state.text),
        more > 0 && h("p.note", smallButton(`Show ${number(more)} more characters`, showAll)),
      ],
    };
  };
}
