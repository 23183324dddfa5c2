// Charts of values over the time of the recording.

import { el, spread } from "./dom.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { roundUp } from "./units.js";

/** @typedef {{from_s: number, to_s: number, value: number}} Level */

const SVG = "http://www.w3.org/2000/svg";

/** @param {number} duration */
export function timeAxis(duration) {
  const step = roundUp(duration / 10);
  const axis = el("div", { class: "axis", "aria-hidden": "true" });
  for (let tick = 0; (tick + 0.5) * step < duration; tick++) {
    const at = (tick * step) / duration;
    axis.append(spread(el("span", {}, `${Number((tick * step).toPrecision(6))} s`), at, at));
  }
  return axis;
}

/** Overlays that mark the gaps in sampling and the crashes, for any chart of the whole recording. @param {Data} data */
export function incidents({ trust, summary, duration_s: duration }) {
  const gaps = trust.stretches.filter(({ gap }) => gap > 0).map(({ from_s, to_s, gap }) => {
    const band = spread(el("i", { class: "gap" }), from_s / duration, to_s / duration);
    band.style.opacity = String(gap);
    return band;
  });
  const crashes = (summary.crashes ?? []).map((crash) => mark("crash", crash.time_s / duration, `${crash.process} died of ${crash.signal}`));
  return [...gaps, ...crashes];
}

/** @param {string} kind @param {number} at A share of the width. @param {string} title */
export function mark(kind, at, title) {
  const place = Math.min(at, 1);
  return spread(el("i", { class: `mark ${kind}`, title }), place, place);
}

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {number} chart.duration
 * @param {Level[]} chart.levels
 * @param {(value: number) => string} chart.format
 * @param {{value: number, label: string} | null} [chart.limit]
 * @param {HTMLElement[]} [chart.overlays]
 */
export function chart({ title, duration, levels, format, limit, overlays = [] }) {
  const highest = levels.reduce((highest, { value }) => Math.max(highest, value), 0);
  const top = 1.25 * Math.max(highest, limit?.value ?? 0) || 1;
  const corners = levels.map(({ from_s, to_s, value }) => [from_s / duration, to_s / duration, 1 - value / top]);
  const area = corners.map(([from, to, y]) => `M${from} 1V${y}H${to}V1`);
  const edge = corners.map(([from, to, y], at) => `${at > 0 && from - corners[at - 1][1] < 0.002 ? "V" : `M${from} `}${y}H${to}`);
  const picture = document.createElementNS(SVG, "svg");
  picture.setAttribute("viewBox", "0 0 1 1");
  picture.setAttribute("preserveAspectRatio", "none");
  for (const [kind, parts] of Object.entries({ area, edge })) {
    const path = picture.appendChild(document.createElementNS(SVG, "path"));
    path.setAttribute("class", kind);
    path.setAttribute("d", parts.join(""));
  }

  const line = limit ? el("span", { class: "limit" }, limit.label) : null;
  line?.style.setProperty("bottom", `${(100 * (limit?.value ?? 0)) / top}%`);
  const plot = el("div", { class: "plot", role: "img", "aria-label": title }, picture, ...overlays, line);
  plot.onpointermove = ({ clientX, clientY, currentTarget }) => {
    const { left, width } = /** @type {Element} */ (currentTarget).getBoundingClientRect();
    const time = ((clientX - left) / width) * duration;
    const level = levels.find(({ from_s, to_s }) => from_s <= time && time < to_s);
    showTooltip(clientX, clientY, [`${format(level?.value ?? 0)} at ${time.toFixed(2)} s`]);
  };
  plot.onpointerleave = hideTooltip;
  const reading = el("span", { class: "hint" }, `at most ${format(highest)}`);
  return el("figure", {}, el("figcaption", {}, title, " ", reading), plot, timeAxis(duration));
}
