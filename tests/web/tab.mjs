// A browser's tab: it renders the hook, prints each state as a line of JSON, and runs each line of its input.
import { createInterface } from "node:readline";
import { createElement } from "react";
import { create } from "react-test-renderer";
import { useDurableChat } from "./hook.mjs";

const origin = process.argv[2];
const { fetch, EventSource } = globalThis;
globalThis.fetch = (path, options) => fetch(new URL(path, origin), options);
globalThis.EventSource = class extends EventSource {
  constructor(path) {
    super(new URL(path, origin));
  }
};

function lineOf({ role, parts, metadata: { status = "completed" } = {} }) {
  const text = parts.map((part) => part.text ?? "").join("");
  return `${role}: ${text}${status === "completed" ? "" : ` [${status}]`}`;
}

let chat;
function Page() {
  chat = useDurableChat();
  console.log(JSON.stringify({ status: chat.status, error: chat.error?.message, lines: chat.messages.map(lineOf) }));
  return null;
}

create(createElement(Page));
for await (const script of createInterface({ input: process.stdin })) new Function("chat", script)(chat);
process.exit();
