// The first screen: the verdict, then traffic, lag and accuracy.

import { age, byId, compact, countOf, element, moment, percent, put, userText, whole } from "./dom.js";
import { BASES, LATELY_S } from "./bases.js";

const since = (finding, now) => `Since ${moment(finding.since, now)} (${age(finding.since, now)})`;

export function showVerdict(model, [verdict, ...others], now) {
  const health = byId("health");
  if (health.dataset.kind !== verdict.kind) {
    // A selection must not keep an old verdict on the page.
    for (const id of ["verdict", "cause", "since"]) byId(id).replaceChildren();
  }
  Object.assign(health.dataset, { kind: verdict.kind, level: verdict.level });
  document.title = [verdict.headline, model, "stream-nb"].filter(Boolean).join(" · ");
  put(byId("verdict"), verdict.headline);
  put(byId("cause"), userText(verdict.cause, 400));
  const more = others.length ? ` · ${others.length} more below` : "";
  put(byId("since"), verdict.since ? since(verdict, now) + more : "");
  const item = (finding) =>
    element(
      "li",
      { "data-level": finding.level },
      element("b", {}, `${finding.headline}. `),
      userText(finding.cause, 400),
      " ",
      element("small", {}, since(finding, now)),
    );
  put(byId("findings"), ...others.map(item));
}

function showTile(id, figure, ...lines) {
  put(byId(id), figure);
  put(byId(`${id}-note`), lines.filter(Boolean).join("\n"));
}

export function showVitals({ now, last_record, blocked, bases: [leading] }) {
  const unlessLately = (time) => time && now.time - time >= LATELY_S && `last ${age(time, now.time)} ago`;
  showTile("traffic", compact(now.rate && Math.round(now.rate * 10) / 10), "records/s", last_record ? unlessLately(last_record) : "none yet");

  if (now.lag === null) showTile("lag", "–", "unknown");
  else {
    const figure = now.lag < 1e6 ? whole(now.lag) : compact(now.lag);
    showTile("lag", figure, now.lag === 1 ? "record behind" : "records behind", blocked && `${whole(blocked)} blocked`);
  }

  const { basis, accuracy, labels, last_label } = leading;
  const sample = `${accuracy === null ? "only " : ""}${countOf(labels, BASES[basis].noun)}`;
  showTile("accuracy", percent(accuracy), labels ? sample : "none scored", unlessLately(last_label));
}
