// What an operator can do: buttons, and the dialog that confirms.
import { caller, get, parse, path, post } from "./api.js";
import { h, render } from "./dom.js";

const TOAST_MS = 4000;
const dialog = document.getElementById("dialog");
let toastTimer, asked;

export const refresh = () => dispatchEvent(new Event("depute:refresh"));
export const redraw = () => dispatchEvent(new Event("depute:redraw"));

function toast(text, kind) {
  const element = document.getElementById("toast");
  render(element, h("p", { class: kind }, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(element), TOAST_MS);
}

export async function act(done, call) {
  try {
    await call();
    toast(done);
  } catch (error) {
    toast(error.message, "bad");
  }
  refresh();
}

export function button(text, press, kind) {
  // The second half of a double click would land on whatever has moved up, such as the next question's Yes.
  const onclick = (event) => void (event.detail < 2 && press());
  return caller.may_write && h("button.button", { type: "button", class: kind, onclick }, text);
}

export const field = (label, control, hint) => h("label.field", h("span", label), control, h("small", hint));

/**
 * Opens the dialog, which closes when its page is left. With no `verb` it only tells something.
 * `submit` gets the fields and a header for repeats. `done`, or else the text that it returns, is then shown.
 * A refusal stays in the dialog, beside what was typed.
 */
export function confirm(options) {
  const once = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const state = (asked = { ...options });
  const isOpen = () => dialog.open && asked === state;
  async function onsubmit(event) {
    event.preventDefault();
    update({ problem: null, isBusy: true });
    try {
      const outcome = await state.submit(Object.fromEntries(new FormData(event.target)), once);
      if (isOpen()) dialog.close();
      toast(state.done ?? outcome);
    } catch (error) {
      isOpen() ? update({ problem: error.message, isBusy: false }) : toast(error.message, "bad");
    }
    refresh();
  }
  function update(changes) {
    const { title, text, fields, verb, kind, problem, isBusy } = Object.assign(state, changes);
    if (asked !== state) return;
    const back = h("button.button", { type: "button", onclick: () => dialog.close() }, "Back");
    const go = verb && h("button.button", { class: kind ?? "primary", disabled: isBusy }, verb);
    const alert = problem && h("p.problem", { role: "alert" }, problem);
    const body = [h("h2", title), h("p.muted", text), fields, alert, h(".actions", back, go)];
    dialog.ariaLabel = title;
    render(dialog, h("form", { onsubmit }, body));
  }
  render(dialog);
  update();
  if (!dialog.open) dialog.showModal();
  return { update, isOpen };
}

/** How the attempt or run at `url` has ended, if it has. */
async function endingOf(url) {
  const { terminal_at, execution_status, outcome } = await get(url);
  return terminal_at ? execution_status : outcome;
}

async function cancel(url, reason) {
  const before = await endingOf(url);
  if (!before) await post(`${url}/cancel`, { reason: reason || null });
  const ending = before ?? (await endingOf(url));
  if (!ending) return "It has been told to stop.";
  return !before && ending.startsWith("cancel") ? "Cancelled." : `Nothing changed: it had already ended (${ending}).`;
}

export const reasonField = field("Reason", h("input", { name: "reason", placeholder: "Optional" }));

/** `url` is that of an attempt or a run. */
export function cancelButton(label, url, text, size = "") {
  const submit = ({ reason }) => cancel(url, reason);
  const options = { title: `${label}?`, text, fields: reasonField, verb: label, kind: "danger", submit };
  return button(label, () => confirm(options), `danger ${size}`);
}

export function wakeButton(sessionId, size) {
  const text = "A continuation then takes its suppressed results, and may call a model.";
  const submit = () => post(path`sessions/${sessionId}/wake`);
  return button(
    "Wake",
    () => confirm({ title: "Wake this session?", text, verb: "Wake", done: "Woken.", submit }),
    size,
  );
}

export function parseJson(what, text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${what} is not valid JSON: ${error.message}`);
  }
}

addEventListener("hashchange", () => dialog.close());
