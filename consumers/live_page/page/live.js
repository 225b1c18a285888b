import { BASES, showBases } from "./bases.js";
import { drawChart } from "./charts.js";
import { age, byId, countOf, duration, moment, namer, percent, put, whole } from "./dom.js";
import { showVerdict, showVitals } from "./health.js";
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

function showWorker({ model, started, model_version, now }) {
  say("model", model);
  const start = `Started ${moment(started, now.time)} (${age(started, now.time)} ago)`;
  const learned = model_version === null ? "" : ` The model has learned ${whole(model_version)} in all.`;
  say("subtitle", `${start}; ${countOf(now.records, "record")} read since then.${learned}`);
}

function showLateLabels({ late_labels, now }) {
  byId("late").hidden = !late_labels;
  if (!late_labels) return;
  const { outcomes, coverage, mean_delay, early } = late_labels;
  const waiting = `${countOf(now.waiting, "event")} · ${countOf(early, "early label")}`;
  say("waiting", now.waiting === null ? "" : waiting);
  say("coverage", percent(coverage));
  say("delay", duration(mean_delay));
  say("outcomes", listed(outcomes).join(" · "));
}

function showCounts({ kinds: { late_label, ...kinds }, skipped, rejected }) {
  const read = [...listed(kinds), late_label && countOf(late_label, "late label"), skipped && `skipped: ${skipped}`];
  say("kinds", read.filter(Boolean).join(" · "));
  const reasons = listed(rejected).join(" · ");
  say("rejected", reasons && `In all: ${reasons}`);
}

function showHistory({ history, now }) {
  const points = [...history, now];
  drawChart(byId("throughput-chart"), points, ["rate"]);
  if (!byId("late").hidden) drawChart(byId("waiting-chart"), points, ["waiting"]);
  drawChart(byId("lag-chart"), points, ["lag"]);
}

function show(data) {
  const now = data.now.time;
  byId("vitals").hidden = byId("figures").hidden = false;
  showWorker(data);
  showVerdict(data.model, data.findings, now);
  showVitals(data);
  showBases(data);
  showLateLabels(data);
  showCounts(data);
  showHistory(data);
  const named = namer(data.short_names);
  showFeatures(data.features, named);
  showAlarms(data.alarms, now);
  showConfusion(data.confusion, BASES[data.bases[0].basis].noun, named);
  showPredictions(data.predictions, now, named);
  showRejections(data.rejections, now);
}

function showUnreachable() {
  const since = latest?.now.time;
  const headline = "The worker cannot be reached";
  const cause = `${latest ? "The figures below are from its last answer. " : ""}This page keeps trying.`;
  const now = since + (Date.now() - receivedAt) / 1000;
  showVerdict(latest?.model, [{ kind: "unreachable", level: "down", headline, cause, since }], now);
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
  showHistory(latest);
});
refresh();
