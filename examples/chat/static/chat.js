// The page shows what the server has, and so a reload loses nothing. All text goes in as text, never as HTML.
import { follow, history, post, watch } from "./api.js";

const NOTES = {
  waiting: "Waiting for its turn…",
  stopped: "Stopped.",
  failed: "The reply failed.",
  sending: "Sending…",
  unsent: "Not sent.",
};
const $ = (id) => document.getElementById(id);
const form = document.forms[0];

let page = { messages: [], work: [], replying: null, before: null };
let earlier = null; // the pages before that one, once they are asked for
let outbox = []; // messages that the server has not shown yet
let draft = {}; // the text of the reply under way
let editing = null;
let stopWatching, stopFollowing;

const textOf = (message) => message.parts.map((part) => part.text).join("");
const stored = () => [...(earlier?.messages ?? []), ...page.messages];
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const userMessage = (id, text) => ({ id, role: "user", parts: [{ type: "text", text }], metadata: {} });

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function refresh() {
  stopWatching?.();
  stopWatching = watch(receive, () => ($("connection").textContent = "Reconnecting…"));
}

function receive(next) {
  $("connection").textContent = "";
  if (next.before !== page.before) earlier = null;
  if (next.replying !== page.replying) draft = {};
  stopFollowing?.(); // an outage may have ended the stream, and a new one begins with all the text so far
  stopFollowing = next.replying && follow((id, text) => ((draft = { id, text }), render()));
  page = next;
  outbox = outbox.filter((own) => own.metadata.status !== "sent" && !page.messages.some(({ id }) => id === own.id));
  render();
}

// Returns whether the server took it.
async function request(route, body) {
  $("problem").hidden = true;
  try {
    await post(route, body);
    refresh(); // a message that only waits makes no update by itself
    return true;
  } catch (error) {
    Object.assign($("problem"), { hidden: false, textContent: error.message });
    return false;
  }
}

// One at a time, so that messages arrive in order. The id stays, so sending again cannot double one.
let sending = Promise.resolve();
function send(message) {
  message.metadata.status = "sending";
  render();
  sending = sending.then(async () => {
    message.metadata.status = (await request("", { messages: [message] })) ? "sent" : "unsent";
    render();
  });
}

function edit(message) {
  editing = message?.id;
  form.text.value = message ? textOf(message) : "";
  $("editing").hidden = !message;
  form.text.focus();
}

function actionsOf(message, previous, isLast, isQueued) {
  const { id, role, metadata: { status } } = message;
  if (status === "unsent") return { Retry: () => send(message) };
  if (role === "user") return status === "completed" && !isQueued ? { Edit: () => edit(message) } : {};
  if (status === "waiting") return { Withdraw: () => request("/stop", { messageId: id }) };
  if (status === "running" || !previous) return {};
  const Regenerate = () => request("", { trigger: "regenerate-message", messageId: id, messages: [previous] });
  const Retry = () => request("/retry", { messageId: id });
  return isLast && status !== "completed" ? { Retry, Regenerate } : { Regenerate };
}

// An article is kept while only its text changes, so that a click or a selection survives the next word.
let articles = new Map();
function articleOf(message, index, messages) {
  const { id, role, metadata: { status } } = message;
  const [previous, isLast] = [messages[index - 1], message === page.messages.at(-1)];
  const isQueued = messages[index + 1]?.metadata.status === "waiting"; // it can be withdrawn, but not yet edited
  const shape = JSON.stringify([id, status, previous?.id, isLast, isQueued, role === "user" && textOf(message)]);
  let article = articles.get(shape);
  if (!article) {
    const actions = Object.entries(actionsOf(message, previous, isLast, isQueued));
    const buttons = actions.map(([name, onclick]) => element("button", { onclick }, name));
    const footer = element("footer", {}, element("span", { className: "note" }, NOTES[status] ?? ""), ...buttons);
    const className = `${role} ${status}`;
    article = element("article", { className }, element("div", { className: "text" }), footer);
  }
  const text = id === draft.id && id === page.replying ? draft.text : textOf(message);
  if (article.firstChild.textContent !== text) article.firstChild.textContent = text;
  return [shape, article];
}

function render() {
  const scroller = $("scroller");
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  const messages = [...stored(), ...outbox];
  articles = new Map(messages.map(articleOf));
  const wanted = [...articles.values()];
  for (const old of [...$("log").children]) if (!wanted.includes(old)) old.remove();
  wanted.forEach((one, i) => $("log").children[i] === one || $("log").insertBefore(one, $("log").children[i] ?? null));

  const row = ({ name, status }) => element("li", {}, name, " ", element("span", { className: status }, status));
  $("work").replaceChildren(...page.work.toReversed().map(row));
  $("welcome").hidden = messages.length > 0;
  $("earlier").hidden = !(earlier ?? page).before;
  $("stop").hidden = !page.replying;
  if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const text = form.text.value.trim();
  if (!text) return;
  if (editing) {
    if (await request("", { messageId: editing, messages: [userMessage(editing, text)] })) edit(null);
  } else {
    form.reset();
    outbox.push(userMessage(newId(), text));
    send(outbox.at(-1));
  }
  $("scroller").scrollTop = $("scroller").scrollHeight;
};
form.text.onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    form.requestSubmit();
  }
};
$("cancel-edit").onclick = () => edit(null);
$("stop").onclick = () => request("/stop", { messageId: page.replying });
$("earlier").onclick = async () => {
  const { before } = earlier ?? page;
  const older = await history(before);
  if (before !== (earlier ?? page).before) return;
  earlier = { before: older.before, messages: [...older.messages, ...(earlier?.messages ?? [])] };
  render();
};
refresh();
