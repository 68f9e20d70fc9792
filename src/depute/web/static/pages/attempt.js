// One attempt: what it does, what it did, and where its result went.
import { button, cancelButton, confirm, field, questionRow, redraw, refresh } from "../actions.js";
import { get, path, post } from "../api.js";
import { h } from "../dom.js";
import { between, bytes, counted, duration, number, words } from "../format.js";
import { followOutput } from "../output.js";
import { attemptLink, badge, block, card, choices, facts, heading, listLink, runLink, whyWaiting } from "../parts.js";
import { sessionLink, status, table, time } from "../parts.js";
import { timeline } from "../timeline.js";
import { findAttempts } from "./attempts.js";
import { delivery, tree } from "./session.js";

const CHILDREN = 50;
const note = (text) => h("p.note", text);

function steerButton(url) {
  const fields = field("Message", h("textarea", { name: "message", required: true, rows: 4 }));
  const submit = ({ message }, once) => post(`${url}/steer`, { message }, once);
  const text = "It gets this the next time that it reads its messages.";
  return button("Steer", () =>
    confirm({ title: "Steer this attempt", text, fields, verb: "Send", done: "Sent.", submit }),
  );
}

function readable({ content, content_type, artifact_ref }) {
  // Parsing would round a long integer.
  return content_type === "application/json" && !artifact_ref && !/\d{16}/.test(content)
    ? JSON.parse(content)
    : content;
}

function result(record, whole, showWhole) {
  const stored = record.result_ref;
  if (record.retention_status === "expired")
    return card("Result", bytes(stored.size_bytes), note("Its content has expired."));
  if (record.execution_status === "cancelled") {
    return card(
      "Cancelled",
      null,
      record.cancellation_reason ? block(record.cancellation_reason) : note("No reason was given."),
    );
  }
  if (stored.error) return card("Error", words(record.failure_category), block(stored.error, "bad"));
  const all =
    stored.artifact_ref && !whole && h("button.button.small", { onclick: showWhole }, "This is a preview: show more");
  const body = stored.content === null ? note("It returned nothing.") : block(whole ? whole.output : readable(stored));
  return card("Result", [bytes(stored.size_bytes), all], body);
}

function journal({ entries, total, next }, shown, show, showMore) {
  const name = ({ path: names, is_step }) => [
    h(
      "bdi.muted",
      names
        .slice(0, -1)
        .map((part) => `${part} / `)
        .join(""),
    ),
    is_step ? h("bdi", names.at(-1)) : h("span.tag", names.at(-1)),
  ];
  const columns = [
    ["Name", name, "strong"],
    ["", (entry) => entry.failed && badge("failed")],
    ["Value", (entry) => h("code", { title: entry.preview }, entry.preview), "wide"],
    ["Size", (entry) => bytes(entry.size_bytes), "number"],
  ];
  const order = (a, b) => b.is_step - a.is_step || a.identity.localeCompare(b.identity, "en", { numeric: true });
  const more = next && h("footer", h("button.button.small", { onclick: showMore }, "Show more"));
  const rows = entries.filter((entry) => shown === "all" || entry.is_step).sort(order);
  const list = rows.length ? table(columns, rows, (entry) => entry.identity) : note("No step has finished.");
  const options = { steps: "Steps", all: `All calls (${number(total)})` };
  return card("Steps", ["by name", choices("Shown", options, shown, show)], list, more);
}

function details(record) {
  const { owner_lease: lease, parent_run_id: parent } = record;
  return facts({
    Session: sessionLink(record.parent_session_id),
    Parent: parent && attemptLink(parent),
    Run: record.kind === "workflow" && record.child_run_id && runLink(record.child_run_id),
    Agent: record.agent_id !== record.attempt_id && h("bdi", record.agent_id),
    Task: record.linked_task_id,
    Version: record.version,
    Queue: record.queue && h("code", record.queue),
    Role: record.role !== "custom" && record.role,
    Isolation: record.isolation !== "shared" && words(record.isolation),
    Capabilities: record.permitted_capability_ids && (record.permitted_capability_ids.join(", ") || "none"),
    Priority: record.priority || null,
    Retries: record.retries_used || null,
    Owner: lease && h("code", lease.host_instance_id),
    "Lease ends": lease && time(lease.lease_expires_at),
    Accepted: time(record.accepted_at),
    Trace: record.trace_context.traceparent && h("code", record.trace_context.traceparent.split("-")[1]),
    Metadata: Object.keys(record.metadata).length > 0 && h("code", JSON.stringify(record.metadata)),
  });
}

function usage({ usage: spent, budget }) {
  const meter = (name) => number(spent[name]) + (Number.isFinite(budget?.[name]) ? ` of ${number(budget[name])}` : "");
  const failures = spent.milestone_failures > 0 && meter("milestone_failures");
  return facts({ Turns: meter("turns"), Tokens: meter("tokens"), Cost: meter("cost"), "Failed milestones": failures });
}

function delivered(record) {
  const consumer = (id) =>
    id && (/^(att|turn)_/.test(id) ? attemptLink(id) : id.startsWith("wait_") ? "a wait" : "a cancellation");
  const parent = record.parent_attempt_id;
  return facts({
    Status: delivery(record) ?? h("span.muted", "no result yet"),
    To: parent ? attemptLink(parent) : sessionLink(record.parent_session_id),
    Notify: record.notify !== "wake" && record.notify,
    "Claimed by": consumer(record.delivery_claim?.claim_id),
    "Delivered by": record.delivered_claim_id !== parent && consumer(record.delivered_claim_id),
    Released: record.release_reason && words(record.release_reason),
    "Suppressed by": consumer(record.automatic_continuation_suppressed_by_run_id),
    "Unread children": record.unread_children.length || null,
    "Unread messages": record.unread_messages.length || null,
    Expires: record.retention_status !== "expired" && record.retention_expires_at && time(record.retention_expires_at),
  });
}

/** The rest of the page is wanted most when the object store is at fault. */
const unread = (error) => ({ problem: error.message });

export function attemptPage(id) {
  const url = path`attempts/${id}`;
  let [input, output, whole, journalPages, shown] = [null, null, null, 1, "steps"];

  async function readJournal() {
    const found = await get(`${url}/journal`);
    for (let count = 1; found.next && count < journalPages; count++) {
      const { entries, next } = await get(`${url}/journal`, { cursor: found.next });
      const distinct = new Map([...found.entries, ...entries].map((entry) => [entry.identity, entry]));
      Object.assign(found, { entries: [...distinct.values()], next });
    }
    return found;
  }

  async function load() {
    const record = await get(url);
    const session_id = record.parent_session_id;
    const [steps, { traceback }, { questions }, family] = await Promise.all([
      readJournal().catch(unread),
      get(`${url}/traceback`),
      get("questions", { session_id }),
      findAttempts({ session_id, text: id }, CHILDREN, 2),
    ]);
    if (!input || input.problem) input = await get(`${url}/input`).catch(unread);
    if (!page.isClosed) output ??= followOutput(id);
    page.title = record.subagent_name;
    const children = family.records.filter((one) => one.parent_run_id === id);
    return { record, steps, traceback, children, questions: questions.filter((one) => one.attempt_id === id) };
  }

  async function showWhole() {
    whole = await get(`${url}/result`);
    redraw();
  }

  function moreSteps() {
    journalPages += 1;
    refresh();
  }

  function view({ record, steps, traceback, children, questions }) {
    const [isLive, hasFailed] = [!record.terminal_at, record.execution_status === "failed"];
    const cancel = cancelButton("Cancel attempt", url, "It stops, with all its descendants. Its parent is told.");
    const above = [listLink({ name: record.subagent_name }, record.kind), " / ", h("code", id)];
    const why = record.waiting_reason && whyWaiting(record)[1];
    const took = [counted(record.generation, "owner"), duration(between(record.accepted_at, record.terminal_at))];
    const printed = output?.view() || (isLive && note("Nothing yet. What it logs or runs appears here as it happens."));
    const main = [
      !isLive && (record.kind !== "turn" || record.result_ref.error) && result(record, whole, showWhole),
      traceback && hasFailed && card("Traceback", null, block(traceback)),
      printed && card("Output", isLive && h("span.live.good", "live"), printed),
      card("Timeline", took.join(" · "), timeline(record)),
      steps.problem && card("Steps", null, note(steps.problem)),
      steps.total > 0 && journal(steps, shown, (chosen) => ((shown = chosen), redraw()), moreSteps),
      children.length > 0 && card("Children", sessionLink(record.parent_session_id), tree(children)),
      traceback && !hasFailed && card("Traceback of an earlier try", null, block(traceback)),
    ];
    const side = [
      input.input !== null && card("Input", null, input.problem ? note(input.problem) : block(input.input)),
      card("Details", null, details(record)),
      card("Usage", "with descendants", usage(record)),
      record.kind !== "turn" && card("Delivery", null, delivered(record)),
    ];
    return [
      heading(
        above,
        record.subagent_name,
        status(record),
        why,
        isLive && [record.kind !== "turn" && steerButton(url), cancel],
      ),
      questions.length > 0 && card("Needs a person", null, h("ul.concerns", questions.map(questionRow))),
      h(".columns", h(".stack", main), h(".stack", side)),
    ];
  }

  function close() {
    page.isClosed = true;
    output?.close();
  }

  const page = { title: id, section: "Attempts", load, view, close };
  return page;
}
