// Schedules, with their next ticks and those that they missed.
import { act, button, confirm } from "../actions.js";
import { get, path, post, query } from "../api.js";
import { h } from "../dom.js";
import { duration, number } from "../format.js";
import { attemptLink, badge, empty, heading, listLink, liveTable, pager, sessionLink, time } from "../parts.js";

const STATES = { active: "serving", paused: "paused", undeclared: "unserved", unserved: "unserved" };

function controls({ name, target, session_id, declared, paused }) {
  const url = (verb) => path`schedules/${name}/${verb}` + query({ session: !declared && session_id });
  const [verb, text] = paused ? ["resume", "Resume"] : ["pause", "Pause"];
  async function submit(_, once) {
    const { attempt_id } = await post(url("trigger"), {}, once);
    return attempt_id ? `Triggered ${name}.` : `The tick of ${name} waits for its last attempt to end.`;
  }
  const dialog = {
    title: `Trigger ${name}?`,
    text: `This fires one more tick of ${target} now.`,
    verb: "Trigger",
    submit,
  };
  return h(
    ".actions",
    button(text, () => act(`${text}d ${name}.`, () => post(url(verb))), "small"),
    button("Trigger", () => confirm(dialog), "small"),
  );
}

function missed({ skipped, failed, misses }) {
  const last = misses.at(-1);
  if (!last) return h("span.muted", "–");
  const counts = `${number(skipped)} skipped, ${number(failed)} failed`;
  return [counts, h("small", { title: last.reason }, `${last.kind} `, time(last.at), ": ", h("bdi", last.reason))];
}

function timing({ cron, every, timezone, overlap }) {
  const rule = cron ? h("code", cron) : `every ${duration(every)}`;
  return [rule, h("small", cron && `${timezone}, `, `overlap: ${overlap}`)];
}

const COLUMNS = [
  ["Schedule", (one) => [h("bdi", one.name), h("small", sessionLink(one.session_id))], "strong"],
  ["Starts", (one) => listLink({ name: one.target, session_id: one.session_id }, one.target)],
  ["When", timing],
  ["State", (one) => badge(STATES[one.state], one.state)],
  ["Next", (one) => [one.paused ? "–" : time(one.next_at), one.queued_at && h("small", "a tick is queued")]],
  ["Last", (one) => (one.last_attempt_id ? attemptLink(one.last_attempt_id, time(one.last_at)) : "–")],
  ["Missed ticks", missed, "wide"],
  ["", controls, "number"],
];

export function schedulesPage({ cursor }) {
  function view({ schedules, next }) {
    const list = schedules.length
      ? liveTable(COLUMNS, schedules, (one) => JSON.stringify([one.session_id, one.name]))
      : empty("No schedules", "Declare one with ", h("code", "app.schedule"), ", and start a worker.");
    return [
      heading(null, "Schedules"),
      h("section.card", list, pager("/schedules", { cursor }, next, "First", "More")),
    ];
  }

  return { title: "Schedules", section: "Schedules", load: () => get("schedules", { cursor }), view };
}
