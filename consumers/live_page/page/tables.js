// The tables: drift by feature, recent alarms, rejections and predictions, and the confusion matrix.

import { byId, countOf, decimal, element, moment, percent, put, roundPercent, userText, whole } from "./dom.js";

const [NO_PREDICTION, OTHER] = ["__none__", "__other__"];
const MOST_CLASSES = 12;

const row = (...cells) => element("tr", {}, ...cells);
const cell = (...children) => element("td", {}, ...children);
const aside = (text) => element("i", {}, text);

function fillTable(id, rows, whenEmpty) {
  const nothing = row(element("td", { class: "nothing", colspan: 4 }, whenEmpty));
  put(byId(id).tBodies[0], ...(rows.length ? rows : [nothing]));
}

function withShare(node, share) {
  node.style.setProperty("--share", share);
  return node;
}

export function showFeatures(features, named) {
  const worstFirst = features.toSorted((a, b) => (b.score ?? -1) - (a.score ?? -1));
  const rows = worstFirst.map(({ name, score, psi, alarms }) => {
    const bar = withShare(element("span", {}), Math.min(score / 2, 1));
    const track = element("span", { class: "track" }, bar);
    return row(
      element("th", {}, name === OTHER ? aside("other features") : named(name)),
      element(
        "td",
        { class: score >= 1 ? "bar left over" : "bar left" },
        score === null
          ? aside("not tested yet")
          : element("div", {}, element("span", {}, score < 100 ? decimal(score) : whole(score)), track),
      ),
      cell(decimal(psi)),
      cell(whole(alarms)),
    );
  });
  fillTable("drift", rows, "There are no features.");
}

function showLog(id, entries, now, cells, whenEmpty) {
  const time = (entry) => cell(moment(entry.time, now).replace(", ", "\n"));
  const rows = entries.toReversed().map((entry) => row(time(entry), ...cells(entry)));
  fillTable(id, rows, whenEmpty);
}

const headed = (head, text) => [cell(element("b", {}, head), " ", userText(text, 300))];

export function showAlarms(alarms, now) {
  const cells = ({ kind, message }) => headed(`${kind}:`, message);
  showLog("alarms", alarms, now, cells, "No alarm since this worker started.");
}

export function showRejections(rejections, now) {
  const cells = ({ reason, error }) => headed(`${reason}:`, error);
  showLog("rejections", rejections, now, cells, "None since this worker started.");
}

export function showPredictions(predictions, now, named) {
  const cells = ({ id, predicted, probability, label }) => [
    cell(id === null ? aside("none") : userText(id)),
    predicted === null
      ? cell(aside("no answer"))
      : cell(named(predicted), " ", element("small", {}, roundPercent(probability))),
    label === null
      ? cell(aside("none"))
      : label === predicted
        ? cell(named(label))
        : element("td", { class: "mistaken" }, "✗ ", named(label)),
  ];
  showLog("predictions", predictions, now, cells, "None since this worker started.");
}

export function showConfusion(cells, named) {
  const { actuals, guesses, count } = pool(cells);
  const heading = (name) =>
    name === OTHER ? aside("other classes") : name === NO_PREDICTION ? aside("no answer") : named(name);
  const rows = actuals.map((actual) => {
    const total = guesses.reduce((sum, guess) => sum + count(actual, guess), 0);
    const boxes = guesses.map((guess) => {
      const records = count(actual, guess);
      // Among pooled classes, right and wrong cannot be told apart.
      const kind = !records ? "empty" : actual !== guess ? "wrong" : actual === OTHER ? "" : "right";
      const title = `${percent(total ? records / total : null)} of this row`;
      return withShare(element("td", { class: kind, title }, whole(records)), records / (total || 1));
    });
    return row(element("th", {}, heading(actual)), ...boxes);
  });
  const corner = element("td", { class: "note" }, "actual ↓ predicted →");
  const headings = guesses.map((name) => element("th", {}, element("div", {}, heading(name))));
  const table = byId("confusion");
  table.classList.toggle("dense", guesses.length > 8);
  put(table.tHead, ...(rows.length ? [row(corner, ...headings)] : []));
  fillTable("confusion", rows, "Nothing has been scored since this worker started.");
  const labels = cells.reduce((sum, [, , records]) => sum + records, 0);
  put(byId("confusion-span"), labels ? `the last ${countOf(labels, "label")}` : "");
}

// The commonest classes by name, and the rest as one.
function pool(cells) {
  const sizes = new Map();
  for (const [actual, guess, records] of cells) {
    for (const name of [actual, guess]) sizes.set(name, (sizes.get(name) ?? 0) + records);
  }
  const named = [...sizes.keys()]
    .filter((name) => name !== OTHER && name !== NO_PREDICTION)
    .sort((a, b) => sizes.get(b) - sizes.get(a))
    .slice(0, MOST_CLASSES)
    .sort();
  const counts = new Map();
  const used = new Set();
  for (const [actual, guess, records] of cells) {
    const pair = [
      named.includes(actual) ? actual : OTHER,
      named.includes(guess) || guess === NO_PREDICTION ? guess : OTHER,
    ];
    const key = JSON.stringify(pair);
    counts.set(key, (counts.get(key) ?? 0) + records);
    for (const name of pair) used.add(name);
  }
  const ifUsed = (name) => (used.has(name) ? [name] : []);
  const actuals = [...named, ...ifUsed(OTHER)];
  const count = (...pair) => counts.get(JSON.stringify(pair)) ?? 0;
  return { actuals, guesses: [...actuals, ...ifUsed(NO_PREDICTION)], count };
}
