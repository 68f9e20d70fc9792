// The routes of `chat_router`, without the AI SDK.
const API = "api/chat";

async function call(route, options) {
  const response = await fetch(API + route, options).catch(() => null);
  if (!response) throw new Error("The server cannot be reached.");
  if (response.ok) return response;
  const isJson = response.headers.get("Content-Type")?.includes("json");
  throw new Error(isJson ? (await response.json()).detail : await response.text());
}

export async function post(route, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await call(route, { method: "POST", headers, body: JSON.stringify(body) });
  await response.body?.cancel(); // the page follows every reply in one way, whoever started it
}

export const history = async (before) => (await call(`/history?before=${before}`)).json();

// Calls `onPage` with the latest messages, now and at each change. Returns how to stop.
export function watch(onPage, onTrouble) {
  let source, timer;
  const open = () => {
    source = new EventSource(`${API}/updates`);
    source.onmessage = ({ data }) => onPage(JSON.parse(data));
    source.onerror = () => {
      source.close(); // a browser gives up by itself after a 503
      timer = setTimeout(open, 1000);
      onTrouble();
    };
  };
  open();
  return () => (source.close(), clearTimeout(timer));
}

// Calls `onText` with the id and the text of the reply under way. A reconnection starts it afresh. Returns how to stop.
export function follow(onText) {
  const source = new EventSource(`${API}/page/stream`);
  let id, text;
  source.onmessage = ({ data }) => {
    if (data === "[DONE]") return source.close();
    const chunk = JSON.parse(data);
    if (chunk.type === "start") [id, text] = [chunk.messageId, ""];
    else if (chunk.type === "reset-step") onText(id, (text = ""));
    else if (chunk.type === "text-delta") onText(id, (text += chunk.delta));
  };
  return () => source.close();
}
