// Elements and numbers. Text only ever enters the page as a text node.

export const byId = (id) => document.getElementById(id);

export const element = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Leaves alone what has not changed, which a screen reader would repeat, and what is selected.
export function put(node, ...children) {
  const fresh = node.cloneNode();
  fresh.append(...children);
  fresh.normalize();
  if (fresh.isEqualNode(node)) return;
  if (node.hasChildNodes() && isSelected(node)) byId("paused").hidden = false;
  else node.replaceChildren(...fresh.childNodes);
}

// Cuts the middle, because long names often differ only at one end.
export function userText(text, limit = 40) {
  const letters = [...text];
  if (letters.length <= limit) return element("bdi", {}, text);
  const kept = [...letters.slice(0, limit / 2), "…", ...letters.slice(1 - limit / 2)];
  return element("bdi", { title: text }, kept.join(""));
}

// For classes and features, which the worker shortens so that no two look alike.
export function namer(shortNames) {
  const short = new Map(shortNames);
  return (name) => element("bdi", short.has(name) ? { title: name } : {}, short.get(name) ?? name);
}

const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value === null ? "–" : format(value));
};
export const whole = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const decimal = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const percent = formatter({ style: "percent", minimumFractionDigits: 1 });
export const significant = formatter({ maximumSignificantDigits: 3 });
export const figure = (value, isShare) => (isShare ? percent : significant)(value);
export const roundPercent = formatter({ style: "percent" });
const UNITS = [["days", 86400], ["h", 3600], ["min", 60], ["s", 1]];
export function duration(seconds, decimals = 1) {
  if (seconds === null) return "–";
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? UNITS.at(-1);
  return `${(seconds / size).toFixed(decimals)} ${unit}`;
}
export const countOf = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

// Ages go by the worker's clock, so a wrong one in the browser does no harm.
export const age = (time, now) => duration(Math.max(0, now - time), 0);
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");
const day = (seconds) => new Date(seconds * 1000).toLocaleDateString("en-GB", { dateStyle: "medium" });
// With its date, unless that is today's.
export const moment = (time, now) => (day(time) === day(now) ? clock(time) : `${day(time)}, ${clock(time)}`);
