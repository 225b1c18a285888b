// Accuracy, in a section for each basis.

import { drawChart } from "./charts.js";
import { age, byId, countOf, decimal, moment, percent, put, roundPercent } from "./dom.js";

export const BASES = {
  as_served: {
    title: "Accuracy as served",
    noun: "late label",
    how: "each held against the prediction that was served",
  },
  on_arrival: {
    title: "Accuracy on arrival",
    noun: "label",
    how: "each predicted as it arrived, before it was learned",
  },
};
export const LATELY_S = 10;
const LINES = ["majority", "no_change", "expected", "accuracy"];
const EXPECTED =
  "“Expected” is the model's own confidence on unlabelled records: it cannot see labels change their meaning. ";

export function showBases(data) {
  const sections = data.bases.map(({ basis }) => byId(basis) ?? newSection(basis));
  const shown = byId("bases").children;
  if (shown.length !== sections.length || sections.some((section, at) => section !== shown[at])) {
    byId("bases").replaceChildren(...sections);
  }
  data.bases.forEach((standing, at) => showBasis(sections[at], standing, at === 0, data));
}

function newSection(id) {
  return Object.assign(byId("basis").content.firstElementChild.cloneNode(true), { id });
}

function showBasis(section, standing, leads, { now, points: past, alarms, may_flatter }) {
  const part = (name) => section.querySelector(`[data-part=${name}]`);
  const { basis, labels, last_label, accuracy, baselines } = standing;
  const { title, noun, how } = BASES[basis];
  const expected = leads ? now.expected : null;
  put(part("title"), title);
  put(part("sample"), labels ? `${countOf(labels, noun)}, the newest ${age(last_label, now.time)} ago` : "");
  const dated = labels && now.time - last_label >= LATELY_S;
  put(part("sentence"), dated ? `As of ${moment(last_label, now.time)}: ` : "", standing.sentence);
  part("flatter").hidden = !(may_flatter && basis === "on_arrival" && accuracy !== null);
  part("figures").hidden = accuracy === null && expected === null;
  if (part("figures").hidden) return;

  const figures = { ...standing, majority: null, no_change: null, ...baselines, expected };
  for (const name of [...LINES, "log_loss", "calibration_error"]) {
    part(name).parentNode.hidden = figures[name] === null;
    put(part(name), (name === "log_loss" ? decimal : percent)(figures[name]));
  }
  const blank = { majority: null, no_change: null, accuracy: null };
  const points = [...past, now].map(({ time, scores, expected }) => ({
    time,
    ...blank,
    ...scores[basis],
    expected: leads ? expected : null,
  }));
  drawChart(part("chart"), points, LINES, { top: 1, rows: 4, format: roundPercent, alarms });
  const scored = `Each point covers up to 1,000 labels, ${how}. Baselines ignore the features. `;
  const notes = [accuracy === null ? "" : scored, expected === null ? "" : EXPECTED];
  put(part("note"), ...notes, "Triangles mark drift alarms.");
}
