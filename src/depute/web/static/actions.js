// What an operator can do: buttons, the dialog that confirms, and the form that answers a question.
import { caller, parse, path, post } from "./api.js";
import { h, render } from "./dom.js";
import { words } from "./format.js";
import { attemptLink, block, sessionLink, time } from "./parts.js";

const TOAST_MS = 4000;
let toastTimer;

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

/** A refusal stays in the dialog, beside what was typed. `submit` gets the fields and a header for repeats. */
export function confirm({ title, text, fields, verb, kind, done, submit }) {
  const dialog = document.getElementById("dialog");
  const once = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  async function onsubmit(event) {
    event.preventDefault();
    draw(null, true);
    try {
      await submit(Object.fromEntries(new FormData(event.target)), once);
      dialog.close();
      toast(done);
      refresh();
    } catch (error) {
      draw(error.message);
    }
  }
  function draw(problem, disabled) {
    const back = h("button.button", { type: "button", onclick: () => dialog.close() }, "Back");
    const go = h("button.button", { class: kind ?? "primary", disabled }, verb);
    const alert = problem && h("p.problem", { role: "alert" }, problem);
    render(dialog, h("form", { onsubmit }, h("h2", title), h("p.muted", text), fields, alert, h(".actions", back, go)));
  }
  render(dialog);
  draw();
  dialog.showModal();
}

export function cancelButton(label, url, text) {
  const fields = field("Reason", h("input", { name: "reason", placeholder: "Optional" }));
  const submit = ({ reason }) => post(`${url}/cancel`, { reason: reason || null });
  const dialog = { title: `${label}?`, text, fields, verb: label, kind: "danger", done: "Cancelled.", submit };
  return button(label, () => confirm(dialog), "danger");
}

export function parseJson(what, text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${what} is not valid JSON: ${error.message}`);
  }
}

const resolve = (schema, root) => (schema.$ref ? (root.$defs?.[schema.$ref.split("/").pop()] ?? {}) : schema);
const optionsOf = (schema) => schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
const optionText = (value) => (value === true ? "Yes" : value === false ? "No" : String(value));
const valueOf = (what, schema, text) => (schema.type === "string" && !schema.enum ? text : parseJson(what, text));

function control(name, schema, required) {
  const options = optionsOf(schema);
  if (options) {
    const option = (value) => h("option", { value: JSON.stringify(value) }, optionText(value));
    return h("select", { name, required }, h("option", { value: "" }), options.map(option));
  }
  const isNumber = ["number", "integer"].includes(schema.type);
  const placeholder = isNumber || schema.type === "string" ? null : "JSON";
  return h("input", {
    name,
    required,
    placeholder,
    autocomplete: "off",
    type: isNumber ? "number" : "text",
    step: "any",
  });
}

/** Buttons for a few choices, a field for each member of an object, and otherwise one field. */
function answerForm(question) {
  const schema = resolve(question.schema, question.schema);
  const answer = (read) =>
    act("Answered.", () => post(path`questions/${question.id}/answer`, { value: read(), by: "dashboard" }));
  const options = optionsOf(schema);
  if (options?.length <= 6) {
    return h(
      ".actions",
      options.map((value) => button(optionText(value), () => answer(() => value))),
    );
  }
  const members = Object.entries(schema.properties ?? {}).map(([name, one]) => [name, resolve(one, question.schema)]);
  function onsubmit(event) {
    event.preventDefault();
    const typed = new FormData(event.target);
    const given = members.flatMap(([name, one], at) => (typed.get(`m${at}`) ? [[name, one, typed.get(`m${at}`)]] : []));
    answer(() =>
      members.length
        ? Object.fromEntries(given.map(([name, one, text]) => [name, valueOf(name, one, text)]))
        : valueOf("The answer", schema, typed.get("answer")),
    );
  }
  const member = ([name, one], at) => field(words(name), control(`m${at}`, one, schema.required?.includes(name)));
  const fields = members.length ? members.map(member) : field("Your answer", control("answer", schema, true));
  return h("form.answer", { onsubmit }, fields, h("button.button.primary", "Answer"));
}

export function questionRow(question) {
  const about = [attemptLink(question.attempt_id), " in ", sessionLink(question.session_id), " asked "];
  const expiry = question.expires_at && [", times out ", time(question.expires_at)];
  const text = h(
    ".grow",
    h("p.lead", h("bdi", question.text)),
    question.data !== null && block(question.data, "short"),
    h("p.muted", about, time(question.asked_at), expiry),
  );
  const label = h(".label", h("span.badge.warn", "question"));
  return h("li", { key: question.id }, label, text, caller.may_write && answerForm(question));
}
