// The Trust tab: the collection's overhead, missing data, crashes and diagnostics.

import { chart, incidents, mark } from "./chart.js";
import { card, el, tiles } from "./dom.js";
import { count, percent, seconds, share } from "./units.js";

/** With fewer samples, the margin of error of a 10% share is more than a fifth of that share. */
const FEW_SAMPLES = 1000;
const NOTABLE_PCT = 10;
const MAX_CRASH_FRAMES = 24;
const MAX_DIAGNOSTICS = 500;

/** The key figures that are shown above every tab. @param {Summary} summary */
export function headline({ samples, overhead: { measured_pct, budget_pct }, trust, crashes }) {
  const [first] = trust;
  const taken = first?.samples ?? samples.taken;
  // perf records neither its own cost nor the CPU time that it has missed.
  const isKnown = measured_pct !== null;
  return tiles([
    ["Samples", count(taken), taken < FEW_SAMPLES],
    ["Overhead", isKnown ? percent(measured_pct) + (budget_pct === null ? "" : ` of ${budget_pct}%`) : "unknown", isKnown && measured_pct > (budget_pct ?? Infinity)],
    ["Not sampled", isKnown ? percent(first?.unsampled_pct ?? 0) : "unknown", first?.unsampled_pct > NOTABLE_PCT],
    ["Lost", count(samples.lost), samples.lost > 0],
    ["Crashes", crashes ? count(crashes.length) : "unseen", Boolean(crashes?.length)],
  ]);
}

/** @param {Summary} summary */
export function problemCount({ diagnostics, crashes }) {
  return diagnostics.filter(({ severity }) => severity !== "note").length + (crashes?.length ?? 0);
}

/** @param {Data} data */
export function trustCards(data) {
  const { crashes, diagnostics } = data.summary;
  const entries = diagnostics.slice(0, MAX_DIAGNOSTICS).map((diagnostic, at) => diagnosticEntry(diagnostic, data.trust.diagnostics[at]));
  return [
    ...(data.summary.overhead.measured_pct === null ? [] : [costCard(data), missedCard(data)]),
    crashes?.length ? card("Crashes", ...crashes.map(crashEntry)) : null,
    card("Diagnostics", ...entries, entries.length === 0 && el("p", { class: "hint" }, "None.")),
  ];
}

/** @param {Data} data */
function costCard(data) {
  const { trust, summary, duration_s: duration } = data;
  const budget = summary.overhead.budget_pct;
  /** @param {"overhead_pct" | "rate_hz"} key */
  const levels = (key) => trust.stretches.map((stretch) => ({ ...stretch, value: stretch[key] }));
  const losses = trust.losses.map((time) => mark("loss", time / duration, "Samples were lost"));
  const entries = trust.diagnostics.slice(0, MAX_DIAGNOSTICS).flatMap((time, at) =>
    time === null ? [] : [mark("diagnostic-mark", time / duration, summary.diagnostics[at].code)],
  );
  const kinds = Object.entries({ gap: "no sampling", crash: "crash", "diagnostic-mark": "diagnostic", loss: "lost samples" });
  return card(
    "Cost and rate over time",
    chart({
      title: "Overhead in the last 5 s",
      duration,
      levels: levels("overhead_pct"),
      format: percent,
      limit: budget === null ? null : { value: budget, label: `budget ${budget}%` },
      overlays: [...incidents(data), ...entries],
    }),
    chart({
      title: "Samples per second of CPU time",
      duration,
      levels: levels("rate_hz"),
      format: count,
      overlays: [...incidents(data), ...losses],
    }),
    el("p", { class: "legend hint" }, ...kinds.map(([kind, label]) => el("span", {}, el("i", { class: kind }), label))),
    el("p", { class: "hint" }, "Samples are weighted to make up for lower rates and for gaps. The first 5 s may exceed the budget by the start-up allowance."),
  );
}

/** @param {Data} data */
function missedCard({ series, summary: { trust, coverage_pct, cpu, collection, complete, damaged_bytes } }) {
  const counted = series[0]?.counts.reduce((sum, more) => sum + more, 0) ?? 0;
  // Two standard errors of a share of 10%.
  const margin = 200 * Math.sqrt((0.1 * 0.9) / counted);
  return card(
    "What the profile misses",
    tiles([
      ["A share of 10% is known to", counted > 0 ? `±${percent(margin)}` : "nothing", counted < FEW_SAMPLES],
      ["CPU time without samples", `${seconds(cpu.unsampled_s)} (${share(cpu.unsampled_s, cpu.target_s)})`],
      ["Sampling was on for", percent(coverage_pct)],
      ["Kernel stacks", collection?.kernel_stacks ? "recorded" : "not recorded"],
      ["The file", damaged_bytes > 0 ? "damaged" : complete ? "complete" : "unfinished", damaged_bytes > 0 || !complete],
    ]),
    ...trust.map(({ analysis, samples, cut_pct, unsampled_pct }) =>
      tiles([
        [`Samples of ${analysis}`, count(samples)],
        ["Not sampled", percent(unsampled_pct), unsampled_pct > NOTABLE_PCT],
        ["In cut stacks", percent(cut_pct), cut_pct > NOTABLE_PCT],
      ]),
    ),
  );
}

/** @param {Crash} crash */
function crashEntry({ process, pid, signal, out_of_memory, time_s, last_stack }) {
  const what = `${process} (pid ${pid}) died of ${signal} at ${time_s.toFixed(2)} s${out_of_memory ? ", out of memory" : ""}`;
  const where = last_stack.length > 0 ? `Last seen in ${last_stack.slice(0, MAX_CRASH_FRAMES).join(" ← ")}` : "It was never sampled.";
  return el("article", { class: "entry error" }, el("h3", {}, what), el("p", {}, where));
}

/** @param {Summary["diagnostics"][0]} diagnostic @param {number | null} time */
function diagnosticEntry({ severity, code, message, cause, fix }, time) {
  return el(
    "article",
    { class: `entry ${severity === "error" || severity === "warning" ? severity : "note"}` },
    el("h3", {}, message, " ", el("span", { class: "hint" }, `${severity}[${code}]`, time !== null && ` at ${time.toFixed(2)} s`)),
    el("p", {}, `Cause: ${cause}`),
    el("p", {}, `Fix: ${fix}`),
  );
}
