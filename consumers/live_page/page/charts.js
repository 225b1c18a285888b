// Lines over time, drawn at the size that the page gives them.

import { clock, compact, put, shape } from "./dom.js";

const MARGIN = { left: 42, right: 6, top: 12, bottom: 22 };
const SHORTEST_SPAN_S = 30;
const TICK_STEPS_S = [5, 10, 15, 30, 60, 120, 300, 600, 1800];
const PIXELS_PER_TICK = 110;

// Each of `keys` is a field of the points, and the CSS class of its line.
export function drawChart(svg, points, keys, { top, smallestTop = 1, rows = 2, format = compact, alarms = [] } = {}) {
  if (!points.length) return svg.replaceChildren();
  const { width, height } = svg.getBoundingClientRect();
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
  const start = points[0].time;
  const span = Math.max(points.at(-1).time - start, SHORTEST_SPAN_S);
  top ??= roundUp(Math.max(smallestTop, ...points.flatMap((point) => keys.map((key) => point[key]))));
  const x = (time) => left + ((time - start) / span) * (right - left);
  const y = (value) => bottom - (value / top) * (bottom - MARGIN.top);

  const parts = [];
  for (let row = 0; row <= rows; row++) {
    const value = (top * row) / rows;
    parts.push(
      shape("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
      shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    );
  }
  const shortest = (span * PIXELS_PER_TICK) / Math.max(right - left, PIXELS_PER_TICK);
  const step = TICK_STEPS_S.find((seconds) => seconds >= shortest) ?? shortest;
  for (let time = Math.ceil(start / step) * step; time <= start + span; time += step) {
    if (x(time) > width - 28) break;
    parts.push(shape("text", { x: x(time), y: height - 4, "text-anchor": "middle" }, clock(time)));
  }
  for (const key of keys) {
    parts.push(shape("path", { class: `series ${key}`, d: trace(points, key, x, y) }));
  }
  for (const alarm of alarms.filter(({ time }) => time >= start)) {
    const title = shape("title", {}, alarm.message);
    parts.push(shape("path", { class: "alarm", d: `M${x(alarm.time)},9l-5,-9h10z` }, title));
  }
  put(svg, ...parts);
}

// A missing value breaks the line.
function trace(points, key, x, y) {
  const moves = points.map((point, index) => {
    if (point[key] === null) return "";
    const at = `${x(point.time).toFixed(1)},${y(point[key]).toFixed(1)}`;
    return index && points[index - 1][key] !== null ? `L${at}` : `M${at}h0`;
  });
  return moves.join("");
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [2, 4, 6, 10].find((factor) => factor * power >= value);
}
