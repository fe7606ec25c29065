import { api, session } from "./api.js";
import { badge, clock, countdown, renderCall } from "./call.js";
import { button, el, inline } from "./text.js";

const POLL_INTERVAL = 700;
const EMPTY = { pending: "Nothing is waiting. New calls appear here as they come.", history: "No call has been decided yet." };
const $ = (id) => document.getElementById(id);

let view = "pending";
let chosen = null; // a digest
let waiting = [];
let skew = 0; // the server's clock less the browser's
let turn = 0; // counts the person's moves, so that a slow answer cannot undo a later one
const listed = new Map(); // buttons by digest

function report(error) {
  if (error.status !== 401) {
    $("problem").textContent = error.message;
  } else if (!$("app").hidden) {
    showSignIn("Your session has ended.");
  }
}

async function showSignIn(problem, link) {
  choose(null);
  $("app").hidden = true;
  $("signin-problem").textContent = problem;
  $("provider").hidden = Boolean(link) || !(await api("GET", "signin")).provider;
  $("get-link").hidden = Boolean(link);
  $("use-link").hidden = !link;
  $("use-link").onclick = () => useLink(link);
  $("signin").hidden = false;
  $("use-link").focus();
}

async function useLink(link) {
  $("use-link").onclick = null;
  try {
    session.set((await api("POST", "session", link)).session);
    await showApp();
  } catch (error) {
    await showSignIn(error.message);
  }
}

async function showApp() {
  await loadPending();
  $("signin").hidden = true;
  $("app").hidden = false;
  await showView("pending");
}

async function showView(name) {
  view = name;
  choose(null);
  const mine = turn;
  for (const tab of document.querySelectorAll("nav button")) tab.ariaCurrent = tab.dataset.view === name ? "page" : null;
  $("calls").hidden = name === "recent";
  $("recent").hidden = name !== "recent";
  $("empty").textContent = EMPTY[name] ?? "";
  listed.clear();
  $("list").replaceChildren();
  if (name === "pending") return listPending();
  const rows = await api("GET", name);
  if (mine !== turn) return;
  if (name === "history") rows.forEach(addRow);
  else listRecent(rows);
}

function addRow(call) {
  const state = call.status === "pending" ? countdown(call) : el("span", "", clock(call.decided));
  const row = button("", "row", () => open(call.digest).catch(report));
  row.append(inline(call.action, "name"), badge(view === "pending" ? call.class : call.status),
    inline([...new Set([call.sandbox, call.route])].join(" → "), "quiet"), el("span", "state quiet", state));
  listed.set(call.digest, row);
  $("list").append(el("li", "", row));
}

function retire(row, word) {
  row.classList.add("gone");
  row.querySelector(".state").textContent = word;
}

// listPending only appends. A call that has gone keeps its place until the person looks away, so nothing moves.
function listPending() {
  const digests = new Set(waiting.map((call) => call.digest));
  for (const call of waiting) if (!listed.has(call.digest)) addRow(call);
  for (const [digest, row] of listed) {
    if (digests.has(digest)) continue;
    if (!row.classList.contains("gone")) retire(row, "gone");
    if (digest === chosen) {
      $("detail").querySelector("footer")?.dispatchEvent(new Event("gone"));
      $("detail").querySelector(".left")?.replaceWith("–");
    } else if (document.hidden) {
      row.parentNode.remove();
      listed.delete(digest);
    }
  }
  tick();
}

function choose(digest) {
  turn++;
  chosen = digest;
  $("detail").replaceChildren();
  $("calls").classList.toggle("open", Boolean(digest));
  for (const [each, row] of listed) row.ariaCurrent = each === digest ? "true" : null;
}

async function open(digest) {
  const row = listed.get(digest);
  const mine = ++turn;
  const call = await api("GET", `${view}/${digest}`).catch((error) => {
    if (error.status !== 404) throw error;
    return api("GET", `history/${digest}`);
  });
  if (mine !== turn) return;
  choose(digest);
  $("detail").append(...renderCall(call, { onBack: back, onError: report, onDecided: (status) => retire(row, status) }));
  tick();
  $("detail").firstChild.focus();
}

function back() {
  const row = listed.get(chosen);
  choose(null);
  row?.focus();
}

function listRecent(records) {
  const cell = (className, ...children) => el("td", className, ...children);
  const shown = records.filter((record) => record.refusal || !$("only-refusals").checked);
  $("records").replaceChildren(...shown.map((r) => el("tr", "",
    cell("quiet", clock(r.start)), cell("", inline(r.sandbox)), cell("", inline(r.route)),
    cell("what", inline(`${r.action} ${r.host}`)),
    cell("", el("span", `badge ${r.refusal ? "denied" : ""}`, r.refusal || String(r.status || "done")), r.cause && inline(r.cause, "cause quiet")),
    cell("quiet", `${r.milliseconds} ms`), cell("quiet id", el("code", "", r.id)))));
  $("no-records").hidden = shown.length > 0;
}

function tick() {
  for (const node of document.querySelectorAll(".left")) {
    const seconds = Math.max(0, Math.floor((new Date(node.dataset.expires) - Date.now() - skew) / 1000));
    node.textContent = `${Math.floor(seconds / 60)}m ${String(seconds % 60).padStart(2, "0")}s`;
  }
}

async function loadPending() {
  const { person, now, calls } = await api("GET", "pending");
  waiting = calls;
  skew = new Date(now) - Date.now();
  $("person").replaceChildren(inline(person));
  if ($("count").textContent !== String(calls.length)) $("count").textContent = calls.length;
  $("count").classList.toggle("some", calls.length > 0);
  document.title = calls.length ? `(${calls.length}) Postern` : "Postern";
  $("problem").textContent = "";
  if (view === "pending") listPending();
}

async function poll() {
  if (!$("app").hidden) await loadPending().catch(report);
  setTimeout(poll, POLL_INTERVAL);
}

async function start() {
  const link = /^#link=(\w+)$/.exec(location.hash)?.[1];
  history.replaceState(null, "", "/");
  // A link waits for a press, since previews and scanners run scripts too, unless this tab asked the provider for it.
  const asked = sessionStorage.getItem("asked");
  sessionStorage.removeItem("asked");
  if (link) return asked ? useLink(link) : showSignIn("", link);
  if (!session.get()) return showSignIn("");
  return showApp().catch((error) => showSignIn(error.status === 401 ? "Your session has ended." : error.message));
}

for (const tab of document.querySelectorAll("nav button")) tab.onclick = () => showView(tab.dataset.view).catch(report);
$("refresh").onclick = $("only-refusals").onchange = () => showView("recent").catch(report);
$("provider").onclick = () => sessionStorage.setItem("asked", "yes");
$("signout").onclick = () => api("DELETE", "session").then(() => {
  session.clear();
  location.reload();
}, report);
$("detail").onkeydown = ({ key }) => {
  if (key === "Escape") back();
};
$("list").onkeydown = (event) => {
  const item = event.target.closest("li");
  const next = { ArrowDown: item?.nextSibling, ArrowUp: item?.previousSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.firstChild.focus();
};
addEventListener("hashchange", start);
start();
poll();
