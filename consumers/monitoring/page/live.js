import { drawChart } from "./charts.js";
import { byId, clock, compact, decimal, percent, roundPercent, whole } from "./dom.js";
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
  const unbeaten = Object.keys(BASELINES).filter((baseline) => now[baseline] >= now.accuracy);
  const outcome = unbeaten.length
    ? `does not beat ${unbeaten.map((baseline) => BASELINES[baseline]).join(" or ")}`
    : "beats both baselines";
  const scored = now.accuracy !== null;
  say("verdict", scored ? `The model (${percent(now.accuracy)}) ${outcome}.` : "No label has arrived, so nothing is scored yet.");
  byId("quality").className = !scored ? "" : unbeaten.length || may_flatter ? "caution" : "good";
  byId("flatter").hidden = !may_flatter;
  for (const key of ["accuracy", "majority", "no_change", "expected"]) say(key, percent(now[key]));
  say("log-loss", decimal(log_loss));
  say("calibration", percent(calibration_error));
  say("basis", BASES[basis]);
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
  drawChart(byId("lag-chart"), points, ["lag"]);
  const { rate } = points.at(-1);
  say("throughput", rate === null ? "" : `${compact(rate)} records a second`);
  say("lag", now.lag === null ? "no partition is assigned" : `${whole(now.lag)} records behind`);
}

function show(data) {
  byId("figures").hidden = false;
  showWorker(data);
  showQuality(data);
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
