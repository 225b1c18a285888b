// The verdict and the goal's figures, in a section for each basis; and the segments.

import { drawChart } from "./charts.js";
import { age, byId, countOf, element, figure, moment, percent, put, roundPercent, significant, userText, whole } from "./dom.js";

const BASES = {
  as_served: { title: "Scores as served", how: "each held against the prediction that was served" },
  on_arrival: { title: "Scores on arrival", how: "each predicted as it arrived, before it was learned" },
};
export const LATELY_S = 10;
const LINES = ["majority", "no_change", "expected", "companion", "score"];
const EXPECTED =
  "“Expected” is the model's own confidence on unlabelled records: it cannot see labels change their meaning.";
const RESERVED_VALUES = new Map([["__none__", "missing"], ["__other__", "other values"]]);

export function showBases(data) {
  const sections = data.bases.map(({ basis }) => byId(basis) ?? newSection(basis));
  const shown = byId("bases").children;
  if (shown.length !== sections.length || sections.some((section, at) => section !== shown[at])) {
    byId("bases").replaceChildren(...sections);
  }
  data.bases.forEach((view, at) => showBasis(sections[at], view, at === 0, data));
}

function newSection(id) {
  return Object.assign(byId("basis").content.firstElementChild.cloneNode(true), { id });
}

function tile(score) {
  const key = score.line ? [element("i", { class: `key ${score.line}` })] : [];
  const title = element("small", {}, ...key, userText(score.title, 60));
  return element("div", {}, title, element("b", { "data-part": score.line ?? "figure" }, figure(score.value, score.is_share)));
}

// With `otherwise`, most of the labels that are scored never came.
function origins({ scored, outcomes: { assumed }, otherwise }) {
  return `Of the ${whole(scored)} scored so far, ${whole(scored - assumed)} had a real label, and ${whole(assumed)} were assumed to be “${otherwise}”.`;
}

function showBasis(section, view, leads, { now, points, alarms, may_flatter, late_labels }) {
  const part = (name) => section.querySelector(`[data-part=${name}]`);
  const { basis, verdict, warm_up, headline: { labels, last_label } } = view;
  // Confidence forecasts accuracy, and would mislead beside any other measure.
  const expects = leads && verdict.measure === "accuracy";
  const expected = { title: "Expected", value: expects ? now.expected : null, is_share: true, line: "expected" };
  put(part("title"), BASES[basis].title);
  put(part("sample"), labels ? `${countOf(labels, "label")}, the newest ${age(last_label, now.time)} ago` : "");
  const dated = labels && now.time - last_label >= LATELY_S;
  put(part("sentence"), dated ? `As of ${moment(last_label, now.time)}: ` : "", userText(view.sentence, 600));
  const left = warm_up && `Left out as warm-up: ${countOf(warm_up, "label")}, predicted before the model had learned enough.`;
  const assumed = basis === "as_served" && late_labels?.outcomes.assumed && origins(late_labels);
  put(part("covered"), [left, assumed].filter(Boolean).join(" "));
  part("flatter").hidden = !(may_flatter && basis === "on_arrival" && view.figures.length);

  const figures = [...view.figures, expected].filter(({ value }) => value !== null);
  part("figures").hidden = !figures.length;
  if (!figures.length) return;
  put(part("tiles"), ...figures.map(tile));
  const blank = Object.fromEntries(LINES.map((line) => [line, null]));
  const drawn = [...points, now].map(({ time, scores, expected }) => ({
    time,
    ...blank,
    ...(scores[basis]?.measure === verdict.measure && scores[basis].lines),
    expected: expects ? expected : null,
  }));
  const scale = verdict.measure === "cost" ? { smallestTop: 0.001, format: significant } : { top: 1, rows: 4, format: roundPercent };
  drawChart(part("chart"), drawn, LINES, { ...scale, alarms });
  const scored = view.figures.length && `Each point covers the labels just before it, ${BASES[basis].how}. Baselines ignore the features.`;
  put(part("note"), [scored, expected.value !== null && EXPECTED, "Triangles mark drift alarms."].filter(Boolean).join(" "));
}

export function showHeldGoal({ threshold, bases: [{ held }] }) {
  byId("held").hidden = !threshold;
  if (!threshold) return;
  const yielded = held ? ` On the last labels, ${held.key} was ${percent(held.value)} (${percent(held.low)} to ${percent(held.high)}).` : "";
  put(byId("held-sentence"), userText(threshold, 600), yielded);
}

export function showSegments({ segments }) {
  byId("by-segment").hidden = !segments;
  if (!segments) return;
  const { columns, rows, unlisted, sentences } = segments;
  const table = byId("segments");
  const headings = ["Segment", "Labels", ...columns.map(({ title }) => title)];
  put(table.tHead, element("tr", {}, ...headings.map((title) => element("th", {}, userText(title, 60)))));
  const row = ({ field, value, labels, scores, weak }) => {
    const shown = RESERVED_VALUES.has(value) ? element("i", {}, RESERVED_VALUES.get(value)) : userText(value);
    const cells = [whole(labels), ...scores.map((score, at) => figure(score, columns[at].is_share))];
    const name = element("th", {}, userText(field), ": ", shown);
    return element("tr", weak ? { class: "weak" } : {}, name, ...cells.map((text) => element("td", {}, text)));
  };
  put(table.tBodies[0], ...rows.map(row));
  put(byId("weak-segments"), ...sentences.map((sentence) => element("p", { class: "notice" }, userText(sentence, 400))));
  const rest = unlisted ? `Not listed: ${countOf(unlisted, "smaller segment")}, none clearly worse.` : "";
  put(byId("segments-note"), rows.length ? rest : "Nothing has been judged since this worker started.");
}
