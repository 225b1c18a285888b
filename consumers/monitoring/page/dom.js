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

// Cuts the middle, because long names often differ only at one end.
export function userText(text, limit = 40) {
  const letters = [...text];
  if (letters.length <= limit) return element("bdi", {}, text);
  const kept = [...letters.slice(0, limit / 2), "…", ...letters.slice(1 - limit / 2)];
  return element("bdi", { title: text }, kept.join(""));
}

const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value === null ? "–" : format(value));
};
export const whole = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const decimal = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const percent = formatter({ style: "percent", minimumFractionDigits: 1 });
export const roundPercent = formatter({ style: "percent" });
const UNITS = [["days", 86400], ["h", 3600], ["min", 60], ["s", 1]];
export function duration(seconds) {
  if (seconds === null) return "–";
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? UNITS.at(-1);
  return `${(seconds / size).toFixed(1)} ${unit}`;
}
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");
