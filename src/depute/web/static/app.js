// The frame: it routes, keeps the page fresh, and says when it cannot.
// A page is made from the parts of its address, and is {title, load(), view(data), close()}.
import { caller, get, path, query, token } from "./api.js";
import { h, render } from "./dom.js";
import { attemptPage } from "./pages/attempt.js";
import { attemptsPage } from "./pages/attempts.js";
import { overviewPage } from "./pages/overview.js";
import { runPage } from "./pages/run.js";
import { sessionPage } from "./pages/session.js";
import { empty, link } from "./parts.js";

const [REFRESH_MS, SLOWEST_MS] = [1000, 5000];
const DETAILS = new Map([
  ["attempts", attemptPage],
  ["sessions", sessionPage],
  ["runs", runPage],
]);
const root = document.getElementById("app");
let current, timer;

function missingPage() {
  const hint = link("/", "Go to the overview");
  return { title: "Not found", load: async () => true, view: () => h(".card", empty("There is no such page", hint)) };
}

function pageAt(address) {
  try {
    const [place, search] = address.split("?");
    const [, section, id] = place.split("/").map(decodeURIComponent);
    const filters = Object.fromEntries(new URLSearchParams(search));
    if (id) return DETAILS.get(section)?.(id) ?? missingPage();
    return section === "attempts" ? attemptsPage(filters) : section ? missingPage() : overviewPage();
  } catch {
    return missingPage();
  }
}

function route() {
  current?.page.close?.();
  current = { page: pageAt(location.hash.slice(1)), problem: isOutage(current?.problem) ? current.problem : null };
  scrollTo(0, 0);
  refresh();
}

async function refresh() {
  const state = current;
  clearTimeout(timer);
  if (state.isLoading) return void (state.isStale = true);
  Object.assign(state, { isLoading: true, isStale: false });
  const began = performance.now();
  try {
    if (!caller.namespace) Object.assign(caller, await get("caller"));
    Object.assign(state, { data: await state.page.load(), problem: null });
  } catch (error) {
    state.problem = error;
  }
  state.isLoading = false;
  if (state !== current) return;
  // A page that is slow to load, such as a long search, is refreshed less often, to spare Redis.
  const pause = state.problem
    ? REFRESH_MS
    : Math.min(Math.max(REFRESH_MS, 10 * (performance.now() - began)), SLOWEST_MS);
  if (!document.hidden && state.problem?.status !== 401) timer = setTimeout(refresh, state.isStale ? 0 : pause);
  draw();
}

const isOutage = (problem) => Boolean(problem) && !(problem.status >= 400 && problem.status < 500);

function submitted(use) {
  return (event) => {
    event.preventDefault();
    use(event.target.elements[0].value.trim());
    event.target.reset();
  };
}

/** An id, a session and a name each have an index. Only other text is searched for record by record. */
async function search(text) {
  const has = (filter) =>
    get("attempts", { ...filter, limit: 1, count: "false" }).then(
      (page) => page.records.length > 0,
      () => false,
    );
  const prefix = /^(att|turn|run)_[0-9a-f]{20}$/.exec(text)?.[1];
  if (prefix) location.hash = path`/${prefix === "run" ? "runs" : "attempts"}/${text}`;
  else if (text && (await has({ session_id: text }))) location.hash = path`/sessions/${text}`;
  else location.hash = `/attempts${query((await has({ name: text })) ? { name: text } : { text })}`;
}

function signIn(text) {
  token.set(text);
  caller.namespace = "";
  refresh();
}

function signInForm() {
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autofocus: true });
  return h(
    "form.card.sign-in",
    { key: "sign-in", onsubmit: submitted(signIn) },
    h("h1", "Sign in"),
    h("p.muted", "This server needs its token. It is kept in this tab only."),
    h("label.field", h("span", "Token"), input),
    token.get() && h("p.problem", { role: "alert" }, "That token is not valid."),
    h("button.button.primary", "Sign in"),
  );
}

function setTheme(theme) {
  if (theme) localStorage.setItem("depute-theme", (document.documentElement.dataset.theme = theme));
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((document.documentElement.dataset.theme ?? system) === "dark" ? "light" : "dark");
}

function bar({ page, problem }) {
  const tab = (name, href) => h("a", { href, "aria-current": page.section === name && "page" }, name);
  const hint = "Search ids, names, sessions";
  const state = { class: isOutage(problem) ? "bad" : "good", title: "The namespace" };
  return h(
    "header.bar",
    h("a.brand", { href: "#/" }, h("img", { src: "static/icon.svg", alt: "" }), "Depute"),
    h("nav", tab("Overview", "#/"), tab("Attempts", "#/attempts"), tab("Workflows", "#/attempts?kind=workflow")),
    h("form", { onsubmit: submitted(search) }, h("input", { type: "search", placeholder: hint, "aria-label": hint })),
    caller.namespace && !caller.may_write && h("span.badge.quiet", "read-only"),
    problem?.status !== 401 && h("span.live", state, caller.namespace || "offline"),
    h("button.theme", { onclick: switchTheme, "aria-label": "Switch between light and dark" }),
  );
}

function outage(problem) {
  const title = problem.status === 503 ? "Redis is down." : "The server is out of reach.";
  const text = "This page keeps trying, and recovers by itself.";
  return h(".outage", { role: "alert" }, h("strong", title), ` ${text} `, h("span.muted", problem.message));
}

function content({ page, data, problem }) {
  if (problem?.status === 401) return signInForm();
  if (problem && !isOutage(problem)) {
    return h(".card", empty(problem.status === 404 ? "Not found" : "This cannot be shown", problem.message));
  }
  return data && h(".page", { key: location.hash, class: problem && "stale" }, page.view(data));
}

function draw() {
  if (!current.data && !current.problem) return;
  document.title = `${current.page.title} · Depute`;
  render(root, bar(current), h("main", isOutage(current.problem) && outage(current.problem), content(current)));
}

setTheme(localStorage.getItem("depute-theme"));
addEventListener("hashchange", route);
addEventListener("depute:refresh", refresh);
addEventListener("depute:redraw", draw);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
route();
