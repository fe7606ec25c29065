import { api, request } from "./api.js";
import { block, button, el, hasHidden, inline } from "./text.js";

// A click that was meant for whatever was there before must not decide a call.
const ARMING_DELAY = 500;

export const badge = (word) => el("span", `badge ${word}`, word);
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

export function countdown(call) {
  const node = el("span", "left");
  node.dataset.expires = call.expires;
  return node;
}

function facts(call) {
  const pairs = [
    ["Sandbox", inline(call.sandbox)],
    ["Route", inline(call.route)],
    ["Workspace", call.workspace && inline(call.workspace)],
    ["Time left", call.status === "pending" && countdown(call)],
    ["Decided", call.person && inline(`${clock(call.decided)} by ${call.person}`)],
    ["Result", call.result && inline(call.result)],
    ["Target", call.target && inline(call.target)],
    ["Digest", el("code", "digest", call.digest)],
  ].filter(([, value]) => value);
  return el("dl", "", ...pairs.map(([name, value]) => el("div", "", el("dt", "", name), el("dd", "", value))));
}

function changes(call) {
  const section = (title, body) => el("section", "", el("h3", "", title), body);
  const diff = (text) => (text ? block(text, true) : el("p", "quiet", "No difference."));
  if (call.change !== null) return section("What changed", diff(call.change));
  if (call.preview !== null) return section("Proposed change", diff(call.preview));
  if (call.state !== null) return section("The target before this call", block(call.state));
  return section("Proposed change", el("p", "quiet", "There is no preview of this call. Judge it by its arguments."));
}

// Brief arguments, such as a path, come first, so that a long one does not push them out of sight.
const isBrief = ({ name, text }) => !/[.[]/.test(name) && text.length < 200 && !text.includes("\n");

function argument({ name, text, isString }) {
  const kind = !isString ? "JSON" : text ? "string" : "empty string";
  return el("div", "field", el("h4", "", name && inline(name), el("span", "quiet", kind)), block(text));
}

async function download(call) {
  const bytes = await (await request("GET", `pending/${call.digest}/canonical`)).blob();
  const link = Object.assign(el("a"), { href: URL.createObjectURL(bytes), download: `${call.digest}.json` });
  link.click();
  URL.revokeObjectURL(link.href);
}

function decision(call, onDecided) {
  const note = el("p", "note", call.mayDecide ? "An approval lets this exact call run once." : "You are not among this sandbox's approvers.");
  note.role = "status";
  const bar = el("footer", "", note);
  if (!call.mayDecide) return bar;
  // aria-disabled, unlike disabled, leaves the focus where it is.
  const enable = (on) => buttons.forEach((b) => (b.ariaDisabled = String(!on)));
  let settled = false;
  const settle = (text) => {
    settled = true;
    enable(false);
    note.textContent = text;
  };
  const decide = (verb) => async ({ currentTarget }) => {
    if (currentTarget.ariaDisabled === "true") return;
    settle("Sending…");
    try {
      const { status } = await api("POST", `pending/${call.digest}/${verb}`);
      note.textContent = status === "approved" ? "Approved. It can run once, within five minutes." : "Denied. It will not run.";
      bar.className = status;
      onDecided(status);
    } catch (error) {
      note.textContent = error.message;
      settled = error.status === 404;
      enable(!settled);
    }
  };
  const buttons = [button("Deny", "deny", decide("deny")), button("Approve", "approve primary", decide("approve"))];
  enable(false);
  setTimeout(() => enable(!settled), ARMING_DELAY);
  bar.addEventListener("gone", () => settled || settle("This call no longer waits: it expired, or was decided elsewhere."));
  bar.append(...buttons);
  return bar;
}

export function renderCall(call, { onBack, onDecided, onError }) {
  const waiting = call.status === "pending";
  const texts = [call.target, call.preview, call.change, ...call.arguments.map((field) => field.text)];
  const body = el("div", "body",
    button("← All calls", "back", onBack),
    el("h2", "", inline(call.action), badge(call.class), !waiting && badge(call.status)),
    facts(call),
    texts.some(hasHidden) && el("p", "warning", "This call has hidden characters. Each is shown as its code, in a box."),
    call.shortened && el("p", "warning", "The history keeps only the start of a long text, so what is below is incomplete."),
    changes(call),
    el("section", "", el("h3", "", "Arguments"), ...call.arguments.toSorted((a, b) => isBrief(b) - isBrief(a)).map(argument)),
    waiting && button("Download the bytes that the digest covers", "link", () => download(call).catch(onError)));
  body.tabIndex = 0; // so that keys scroll it
  if (body.querySelector(".gap")) {
    body.querySelector("dl").after(el("p", "warning", "A long text is folded. Both its ends are below, and its middle opens on request."));
  }
  return waiting ? [body, decision(call, onDecided)] : [body];
}
