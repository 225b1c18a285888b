// Fetches live.json every second, and fills the page from it.

import { showBases, showHeldGoal, showSegments } from "./bases.js";
import { drawChart } from "./charts.js";
import { age, byId, countOf, duration, moment, namer, percent, put, whole } from "./dom.js";
import { showState, showVitals, showWorkers } from "./health.js";
import { showAlarms, showConfusion, showFeatures, showPredictions, showRejections } from "./tables.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;

let latest = null;
let receivedAt = 0;

const say = (id, text) => put(byId(id), text);
const listed = (counts) =>
  Object.entries(counts)
    .filter(([, count]) => count)
    .map(([name, count]) => `${whole(count)} ${name}`);

function showHeader({ model, started, model_version, now }) {
  say("model", model);
  const start = `This worker started ${moment(started, now.time)} (${age(started, now.time)} ago)`;
  const learned = model_version === null ? "" : ` The model has learned ${whole(model_version)} in all.`;
  say("subtitle", `${start}; ${countOf(now.records, "record")} read since then.${learned}`);
}

function showLateLabels({ late_labels, workers }) {
  byId("late").hidden = !late_labels;
  if (!late_labels) return;
  const { outcomes, otherwise, coverage, mean_delay, events, early } = late_labels;
  const waiting = `${countOf(events, "event")} · ${countOf(early, "early label")}`;
  say("waiting", events === null ? "" : waiting + (workers.length > 1 ? " on this worker" : ""));
  const { joined, assumed, ...others } = outcomes;
  say("real", whole(joined));
  say("assumed", whole(assumed));
  byId("assumed").parentNode.hidden = otherwise === null && !assumed;
  say("coverage", percent(coverage));
  say("delay", duration(mean_delay));
  say("outcomes", listed(others).join(" · "));
}

function showCounts({ kinds: { late_label, ...kinds }, skipped, rejected, dead_letters, workers: [own], alarms, now }) {
  const read = [...listed(kinds), late_label && countOf(late_label, "late label"), skipped && `skipped: ${skipped}`];
  say("kinds", read.filter(Boolean).join(" · "));
  const reasons = listed(rejected).join(" · ");
  say("rejected", reasons && `In all: ${reasons}`);
  say("last-rejection", own.last_rejection ? `the last ${age(own.last_rejection, now.time)} ago` : "");
  say("dead-letters", `Rejected records go to the topic ${dead_letters}.`);
  say("alarm-count", own.alarms > alarms.length ? `the last ${alarms.length} of ${whole(own.alarms)}` : "");
}

function showCharts({ points, now }) {
  points = [...points, now];
  drawChart(byId("throughput-chart"), points, ["rate"]);
  if (!byId("late").hidden) drawChart(byId("waiting-chart"), points, ["waiting"]);
  drawChart(byId("lag-chart"), points, ["lag"]);
}

function show(data) {
  const now = data.now.time;
  byId("vitals").hidden = byId("figures").hidden = false;
  showHeader(data);
  showState(data.model, data.findings, now);
  showVitals(data);
  showWorkers(data);
  showHeldGoal(data);
  showBases(data);
  showSegments(data);
  showLateLabels(data);
  showCounts(data);
  showCharts(data);
  const named = namer(data.short_names);
  showFeatures(data.features, named);
  showAlarms(data.alarms, now);
  showConfusion(data.confusion, named);
  showPredictions(data.predictions, now, named);
  showRejections(data.rejections, now);
}

function showUnreachable() {
  const since = latest?.now.time;
  const headline = "The worker cannot be reached";
  const cause = `${latest ? "The figures below are from its last answer. " : ""}This page keeps trying.`;
  const now = since + (Date.now() - receivedAt) / 1000;
  showState(latest?.model, [{ kind: "unreachable", level: "down", headline, cause, since }], now);
}

async function load() {
  try {
    const response = await fetch("live.json", { signal: AbortSignal.timeout(PATIENCE_MS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function refresh() {
  const data = await load();
  setTimeout(refresh, REFRESH_MS);
  byId("paused").hidden = true;
  for (const id of ["subtitle", "vitals", "figures"]) byId(id).classList.toggle("stale", !data);
  if (!data) return showUnreachable();
  [latest, receivedAt] = [data, Date.now()];
  show(data);
}

addEventListener("resize", () => {
  if (!latest) return;
  showBases(latest);
  showCharts(latest);
});
refresh();
