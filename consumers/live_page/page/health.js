// The first screen: the service's state, its traffic, lag and score, and a row for each worker.

import { LATELY_S } from "./bases.js";
import { age, byId, compact, countOf, element, figure, moment, percent, put, userText, whole } from "./dom.js";

const MOST_NAMED_WORKERS = 3;

function period({ since, until }, now) {
  const start = since && `Since ${moment(since, now)} (${age(since, now)})`;
  const end = until && `Until about ${moment(until, now)} (in ${age(now, until)})`;
  return [start, end].filter(Boolean).join(" · ");
}

// The cause is that of the first worker named.
function explain({ cause, workers: [first, ...others] = [] }) {
  const rest = others.length > MOST_NAMED_WORKERS ? countOf(others.length, "other worker") : others.join(", ");
  return [...(first ? [userText(first, 80), ": "] : []), userText(cause, 400), rest && ` Also on ${rest}.`];
}

export function showState(model, [gravest, ...others], now) {
  const health = byId("health");
  if (health.dataset.kind !== gravest.kind) {
    // A selection must not keep an old state on the page.
    for (const id of ["state", "cause", "since"]) byId(id).replaceChildren();
  }
  Object.assign(health.dataset, { kind: gravest.kind, level: gravest.level });
  document.title = [gravest.headline, model, "stream-nb"].filter(Boolean).join(" · ");
  put(byId("state"), gravest.headline);
  put(byId("cause"), ...explain(gravest));
  const more = others.length && `${others.length} more below`;
  put(byId("since"), [period(gravest, now), more].filter(Boolean).join(" · "));
  const item = (finding) =>
    element(
      "li",
      { "data-level": finding.level },
      element("b", {}, `${finding.headline}. `),
      ...explain(finding),
      " ",
      element("small", {}, period(finding, now)),
    );
  put(byId("findings"), ...others.map(item));
}

function showTile(id, text, ...lines) {
  put(byId(id), text);
  put(byId(`${id}-note`), lines.filter(Boolean).join("\n"));
}

const perSecond = (rate) => compact(rate && Math.round(rate * 10) / 10);
const score = ({ value, is_share }) => figure(value, is_share);

export function showVitals({ now, totals: { workers, rate, lag, blocked, last_record, headline } }) {
  const unlessLately = (time) => time && now.time - time >= LATELY_S && `last ${age(time, now.time)} ago`;
  showTile("traffic", perSecond(rate), "records/s", last_record ? unlessLately(last_record) : "none yet");

  if (lag === null) showTile("lag", "–", "unknown");
  else {
    const behind = lag < 1e6 ? whole(lag) : compact(lag);
    showTile("lag", behind, lag === 1 ? "record behind" : "records behind", blocked && `${whole(blocked)} blocked`);
  }

  const { title, value, labels, last_label, companion_title, companion } = headline;
  const sample = `${value === null ? "only " : ""}${countOf(labels, "label")}`;
  const mean = workers > 1 && value !== null && "mean of the workers";
  put(byId("score-title"), userText(title, 60));
  showTile("score", score(headline), companion !== null && `${companion_title}: ${percent(companion)}`, labels ? sample : "none judged", mean, unlessLately(last_label));
}

// Such as "payments 0–3, 6", a line for each topic.
function partitionLines(partitions) {
  const byTopic = new Map();
  for (const [topic, number] of partitions) {
    if (!byTopic.has(topic)) byTopic.set(topic, []);
    const runs = byTopic.get(topic);
    if (runs.at(-1)?.last === number - 1) runs.at(-1).last = number;
    else runs.push({ first: number, last: number });
  }
  const written = ({ first, last }) => (first === last ? first : `${first}–${last}`);
  return [...byTopic].map(([topic, runs]) => element("div", {}, userText(topic), ` ${runs.map(written).join(", ")}`));
}

export function showWorkers({ workers, silent, totals, now }) {
  const text = (...children) => element("td", { class: "left" }, ...children);
  const figures = ({ rate, lag, records, rejected, last_rejection, headline }) => [
    element("td", {}, perSecond(rate)),
    element("td", {}, whole(lag)),
    element("td", {}, whole(records)),
    element("td", {}, whole(rejected), element("small", {}, last_rejection ? `last ${age(last_rejection, now.time)} ago` : "")),
    element("td", {}, score(headline)),
  ];
  const row = (report, { level, headline }, cells) => {
    const name = element("th", {}, userText(report.name), element("small", {}, report === workers[0] ? "this worker" : ""));
    const owned = report.partitions.length ? partitionLines(report.partitions) : [report.lag === null ? "unknown" : "none"];
    const state = element("td", { class: "left state", "data-level": level }, headline);
    return { name: report.name, node: element("tr", {}, name, state, text(...owned), ...cells) };
  };
  const rows = [
    ...workers.map((report) => row(report, report.findings[0], figures(report))),
    ...silent.map(([report, heard]) =>
      row(report, { level: "warning", headline: `Silent for ${age(heard, now.time)}` }, [element("td", { colspan: 5 })]),
    ),
  ].sort((a, b) => a.name.localeCompare(b.name));
  const table = byId("workers");
  put(table.tBodies[0], ...rows.map(({ node }) => node));
  const all = element("tr", {}, element("th", { colspan: 3 }, "All workers"), ...figures(totals));
  put(table.tFoot, ...(rows.length > 1 ? [all] : []));
  byId("own").hidden = rows.length === 1;
}
