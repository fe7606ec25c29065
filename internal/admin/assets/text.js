// Hostile text reaches the document only as text nodes. The server has put MARK before each hidden character's code.
const MARK = "\x7f";
const ESCAPE = /\x7f(u[0-9a-f]{4}|x[0-9a-f]{2})/;
const SHORT = { u0009: "\\t", u000a: "\\n", u000d: "\\r" };
const KINDS = { "+": "added", "-": "removed", "@": "hunk", "\\": "hunk" };
const HEAD = { lines: 200, size: 12_000 };
const TAIL = { lines: 20, size: 1500 };
const MORE = { lines: 1000, size: 50_000 };

export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

export function button(label, className, onclick) {
  return Object.assign(el("button", className, label), { onclick });
}

export function inline(text, className = "") {
  const node = el("span", `exact ${className}`);
  text.split(ESCAPE).forEach((part, i) => {
    node.append(i % 2 ? el("mark", part === "u0009" && "tab", SHORT[part] ?? `\\${part}`) : part);
  });
  return node;
}

// whole moves a cut back, out of an escape or a surrogate pair.
function whole(text, at) {
  const start = Math.max(0, at - 5);
  const mark = text.slice(start, at).lastIndexOf(MARK);
  if (mark >= 0) return start + mark;
  return /[\udc00-\udfff]/.test(text[at]) ? at - 1 : at;
}

function cutAfter(text, from, to, { lines, size }) {
  const length = text.slice(from, from + size).split("\n", lines).join("\n").length + 1;
  return from + length >= to ? to : whole(text, from + length);
}

function cutBefore(text, { lines, size }) {
  return whole(text, text.length - text.slice(-size).split("\n").slice(-lines).join("\n").length);
}

function rows(text, from, to, isDiff) {
  const nodes = [];
  while (from < to) {
    const start = from && text.lastIndexOf("\n", from - 1) + 1;
    const feed = text.indexOf("\n", from);
    const ends = feed >= 0 && feed < to;
    const line = text.slice(from + (isDiff && from === start && text[start] !== "@"), ends ? feed : to);
    const marksEnd = ends && (!isDiff || line.endsWith(" "));
    const row = el("div", isDiff && KINDS[text[start]], inline(line, marksEnd ? "ends" : ""));
    if (isDiff) row.prepend(el("span", "sign", text[start].replace(/[@\\]/, " ")));
    nodes.push(row);
    from = ends ? feed + 1 : to;
  }
  return nodes;
}

// block shows both ends of a long text, says how much lies between, and shows that on request.
export function block(text, isDiff = false) {
  const node = el("div", isDiff ? "block diff" : "block");
  const tail = cutBefore(text, TAIL);
  let head = cutAfter(text, 0, text.length, HEAD);
  if (head >= tail) {
    node.append(...rows(text, 0, text.length, isDiff));
    return node;
  }
  const label = () => `About ${(tail - head).toLocaleString("en")} characters are not shown. Show more`;
  const gap = button(label(), "gap", () => {
    const next = cutAfter(text, head, tail, MORE);
    gap.before(...rows(text, head, next, isDiff));
    head = next;
    gap.textContent = head < tail ? label() : "All is shown";
    gap.ariaDisabled = String(head >= tail);
  });
  node.append(...rows(text, 0, head, isDiff), gap, ...rows(text, tail, text.length, isDiff));
  return node;
}

export const hasHidden = (text) => /\x7f(?!u0009)/.test(text ?? "");
