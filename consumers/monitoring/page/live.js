import { drawChart } from "./charts.js";
import { byId, clock, compact, decimal, duration, percent, roundPercent, whole } from "./dom.js";
import { showAlarms, showConfusion, showFeatures, showPredictions, showRejections } from "./tables.js";

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;
// Records are counted a step at a time, so a rate over one second would jump about.
const RATE_POINTS = 5;
const BASES = {
  on_arrival: "each predicted as it arrived, before it was learned",
  as_served: "each held against the prediction that was served",
};
const BASELINES = { majority: "the majority class", no_change: "the last label" };

let latest = null;

function say(id, text) {
  // Writing the same text again would make a screen reader repeat it.
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function notify(id, text) {
  byId(id).hidden = !text;
  say(id, text);
}

function showState(text, kind) {
  say("state", text);
  byId("state").className = kind;
}

function showWorker({ model, ready, alive, model_version, caps, now }) {
  document.title = `${model} · stream-nb`;
  say("model", model);
  if (ready) showState("Serving", "ready");
  else if (alive) showState("Not ready: starting, rebalancing or reconnecting", "");
  else showState("Stalled", "down");
  const learned = model_version === null ? [] : [`the model has learned ${whole(model_version)}`];
  const facts = [`${whole(now.records)} records read`, ...learned, `as of ${clock(now.time)}`];
  say("subtitle", facts.join(" · "));
  notify("caps", caps.length ? `A cap has been reached, on: ${caps.join(", ")}.` : "");
}

function showQuality({ now, basis, may_flatter, log_loss, calibration_error }) {
  const baselines = Object.keys(BASELINES).filter((baseline) => now[baseline] !== null);
  const unbeaten = baselines.filter((baseline) => now[baseline] >= now.accuracy);
  const outcome = unbeaten.length
    ? `does not beat ${unbeaten.map((baseline) => BASELINES[baseline]).join(" or ")}`
    : `beats ${baselines.length > 1 ? "both baselines" : BASELINES[baselines[0]]}`;
  const scored = now.accuracy !== null;
  say("verdict", scored ? `The model (${percent(now.accuracy)}) ${outcome}.` : "No label has arrived, so nothing is scored yet.");
  byId("quality").className = !scored ? "" : unbeaten.length || may_flatter ? "caution" : "good";
  byId("no_change-tile").hidden = basis === "as_served";
  byId("flatter").hidden = !may_flatter;
  for (const key of ["accuracy", "majority", "no_change", "expected"]) say(key, percent(now[key]));
  say("log-loss", decimal(log_loss));
  say("calibration", percent(calibration_error));
  say("basis", BASES[basis]);
}

function showLateLabels({ late_labels, now }) {
  byId("late").hidden = !late_labels;
  if (!late_labels) return;
  const { outcomes, coverage, mean_delay, early } = late_labels;
  say("waiting", now.waiting === null ? "" : `${whole(now.waiting)} events · ${whole(early)} early labels`);
  say("coverage", percent(coverage));
  say("delay", duration(mean_delay));
  const seen = Object.entries(outcomes).filter(([, count]) => count);
  say("outcomes", seen.map(([outcome, count]) => `${whole(count)} ${outcome}`).join(" · "));
}

function showHistory({ history, now, alarms }) {
  const points = [...history, now].map((point, index, all) => {
    const before = all[Math.max(0, index - RATE_POINTS)];
    const seconds = point.time - before.time;
    return { ...point, rate: seconds >= 1 ? (point.records - before.records) / seconds : null };
  });
  const lines = ["majority", "no_change", "expected", "accuracy"];
  drawChart(byId("accuracy-chart"), points, lines, { top: 1, rows: 4, format: roundPercent, alarms });
  drawChart(byId("throughput-chart"), points, ["rate"]);
  if (!byId("late").hidden) drawChart(byId("waiting-chart"), points, ["waiting"]);
  drawChart(byId("lag-chart"), points, ["lag"]);
  const { rate } = points.at(-1);
  say("throughput", rate === null ? "" : `${compact(rate)} records a second`);
  say("lag", now.lag === null ? "no partition is assigned" : `${whole(now.lag)} records behind`);
}

function show(data) {
  byId("figures").hidden = false;
  showWorker(data);
  showQuality(data);
  showLateLabels(data);
  showHistory(data);
  showFeatures(data.features);
  showAlarms(data.alarms);
  showConfusion(data.confusion);
  showPredictions(data.predictions);
  showRejections(data.rejections);
  say("rejected", data.rejected ? `${whole(data.rejected)} in all` : "");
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
  byId("figures").classList.toggle("stale", !data);
  if (data) {
    notify("unreachable", "");
    show((latest = data));
  } else {
    const age = latest ? ` The figures below are from ${clock(latest.now.time)}.` : "";
    notify("unreachable", `The worker cannot be reached.${age} This page keeps trying.`);
    showState("Unreachable", "down");
  }
}

addEventListener("resize", () => latest && showHistory(latest));
refresh();
