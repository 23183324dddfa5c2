// The tables and charts that are specific to each analysis. They always cover the whole recording.

import { chart } from "./chart.js";
import { card, el, tiles } from "./dom.js";
import { table } from "./table.js";
import { bytes, count, percent, seconds } from "./units.js";
/** @import { Column } from "./table.js" */

const MAX_CHARTS = 4;
const MAX_CALLERS = 10;
/** @type {[string, keyof Waits][]} */
const WAITS = [["Sleeping", "sleeping_s"], ["Disk", "disk_s"], ["Locks", "lock_s"], ["For a CPU", "runnable_s"]];
/** @type {[string, keyof Counts, (value: number) => string][]} */
const COUNTS = [
  ["Cycles", "cycles", count],
  ["Instructions", "instructions", count],
  ["IPC", "ipc", (ipc) => ipc.toFixed(2)],
  ["Cache misses", "cache_misses", count],
  ["Branch misses", "branch_misses", count],
];

/** @template Row @param {string} name @param {Row[]} rows @param {[string, Column<Row>["value"], Column<Row>["format"]?][]} columns */
function listing(name, rows, columns) {
  return table(name, columns.map(([heading, value, format]) => ({ heading, value, format })), rows);
}

/** @param {Data} data @param {Series["analysis"]} analysis @returns {HTMLElement[]} */
export function analysisCards({ summary, duration_s }, analysis) {
  if (analysis === "wait" && summary.wait) return waitCards(summary.wait);
  if (analysis === "io" && summary.io) return ioCards(summary.io, duration_s);
  if (analysis === "memory" && summary.memory) return memoryCards(summary.memory, duration_s);
  if (analysis === "microarch" && summary.microarch) return pipelineCards(summary.microarch);
  if (analysis === "calls" && summary.calls) return callCards(summary.calls);
  return [];
}

/** The card with which the tab of waits opens. @param {NonNullable<Summary["wait"]>} wait */
export function longestWaits({ delaying, idle }) {
  const rows = listing("waits", delaying.stacks, [
    ["Time", (it) => it.wait_s, seconds],
    ["Stack", (it) => stackText(it.frames.slice(0, it.user_frames))],
    ["Kind", (it) => it.frames.at(-1) ?? ""],
  ]);
  const none = `No wait has delayed any work. Threads were idle for ${seconds(idle.wait_s)}.`;
  return card("Longest waits that delay work, in the whole run", delaying.stacks.length > 0 ? rows : el("p", { class: "hint" }, none));
}

/** @param {string[]} frames Outermost first. */
function stackText(frames) {
  return frames.slice(-MAX_CALLERS).reverse().join(" ← ");
}

/** @param {NonNullable<Summary["wait"]>} wait */
function waitCards(wait) {
  /** @type {Parameters<typeof listing<typeof wait.threads[0]>>[2]} */
  const columns = WAITS.map(([label, key]) => [label, (thread) => thread[key], seconds]);
  const threads = listing("threads", wait.threads, [...columns, ["Thread", ({ name, tid }) => `${name} ${tid}`]]);
  return [card("Why threads were off the CPU", tiles(WAITS.map(([label, key]) => [label, seconds(wait[key])])), threads)];
}

/** @param {NonNullable<Summary["io"]>} io @param {number} duration */
function ioCards({ processes, devices }, duration) {
  const traffic = listing("traffic", processes, [
    ["To disk", (it) => it.written_back_bytes, bytes],
    ["Dirtied", (it) => it.disk_written_bytes, bytes],
    ["From disk", (it) => it.disk_read_bytes, bytes],
    ["Written", (it) => it.written_bytes, bytes],
    ["Read", (it) => it.read_bytes, bytes],
    ["Process", ({ name, pid }) => `${name} ${pid}`],
  ]);
  return [card("Reads and writes", traffic), ...devices.map((device, at) => diskCard(device, duration, at < MAX_CHARTS))];
}

/** @param {Device} device @param {number} duration @param {boolean} hasCharts */
function diskCard(device, duration, hasCharts) {
  /** @param {string} title @param {(load: Load) => number} value @param {(value: number) => string} format */
  const overTime = (title, value, format) => {
    const levels = device.timeline.map((load) => ({ from_s: load.time_s, to_s: load.time_s + load.length_s, value: value(load) || 0 }));
    return hasCharts && chart({ title, duration, levels, format });
  };
  return card(
    `Disk ${device.name}, all processes`,
    tiles([
      ["Busy", percent(device.utilisation_pct)],
      ["Read", bytes(device.read_bytes)],
      ["Written", bytes(device.written_bytes)],
      ["Requests", count(device.requests)],
      ["Mean queue", device.queue_depth.toFixed(1)],
      ["Mean latency", seconds(device.mean_latency_s ?? 0)],
    ]),
    overTime("Throughput", (load) => (load.read_bytes + load.written_bytes) / load.length_s, (rate) => `${bytes(rate)}/s`),
    overTime("Latency", (load) => load.mean_latency_s ?? 0, seconds),
    device.latencies && listing("latencies", device.latencies, [["Took under", (it) => it.below_s, seconds], ["Requests", (it) => it.requests, count]]),
    device.writers.length > 0 &&
      listing("writers", device.writers, [
        ["To disk", (it) => it.written_back_bytes, bytes],
        ["Dirtied", (it) => it.written_bytes, bytes],
        ["Writer", (it) => it.name + (it.is_target ? " (the target)" : "")],
      ]),
  );
}

/** @param {NonNullable<Summary["memory"]>} memory @param {number} duration */
function memoryCards(memory, duration) {
  const figures = tiles([
    ["Faulted in", bytes(memory.faulted_bytes)],
    ["Of that, kept", bytes(memory.growth_bytes)],
    ["Kept by unknown stacks", bytes(memory.unattributed_bytes)],
    ["Killed for memory", count(memory.oom_kills), memory.oom_kills > 0],
  ]);
  const stacks = listing("growth", memory.stacks, [
    ["Kept", (it) => it.growth_bytes, bytes],
    ["Faulted in", (it) => it.faulted_bytes, bytes],
    ["Margin", (it) => it.margin_bytes, bytes],
    ["Stack", (it) => stackText(it.frames)],
    ["Verdict", (it) => it.verdict],
  ]);
  const charts = memory.processes.slice(0, MAX_CHARTS).map(({ name, pid, resident }) => {
    const levels = resident.map(([from_s, value], at) => ({ from_s, to_s: resident[at + 1]?.[0] ?? from_s + duration / 200, value }));
    return chart({ title: `${name} ${pid}`, duration, levels, format: bytes });
  });
  const processes = listing("resident", memory.processes, [
    ["Peak", (it) => it.peak_bytes, bytes],
    ["First", (it) => it.first_bytes, bytes],
    ["Last", (it) => it.last_bytes, bytes],
    ["Process", ({ name, pid }) => `${name} ${pid}`],
  ]);
  return [card("Growth and churn", figures, stacks), card("Resident size", ...charts, processes)];
}

/** @param {NonNullable<Summary["microarch"]>} microarch */
function pipelineCards({ cores, functions }) {
  const cards = cores.map(({ pmu, counted_pct, top_down: split, ...counts }) =>
    card(
      `The pipeline on ${pmu}, scaled up from at least ${percent(counted_pct)} of the time`,
      tiles(COUNTS.map(([label, key, format]) => [label, counts[key] === null ? "not counted" : format(counts[key])])),
      split &&
        tiles([
          ["Retiring", percent(split.retiring_pct)],
          ["Bad speculation", percent(split.bad_speculation_pct)],
          ["Front end", percent(split.front_end_pct)],
          ["Back end", percent(split.back_end_pct)],
        ]),
    ),
  );
  /** @type {Parameters<typeof listing<typeof functions[0]>>[2]} */
  const columns = COUNTS.map(([label, key, format]) => [label, (func) => func[key], format]);
  return [...cards, card("Counts by function", listing("counts", functions, [...columns, ["Function", (func) => func.name]]))];
}

/** @param {Calls[]} calls */
function callCards(calls) {
  const counts = listing("calls", calls, [
    ["Counted", (it) => it.calls, count],
    ["Estimated with gaps", (it) => (it.exact ? it.calls : it.estimate), count],
    ["CPU per call", (it) => it.per_call_s, seconds],
    ["Function", (it) => `${it.function} in ${it.module}`],
    ["The count is", (it) => (it.exact ? "exact" : "a lower bound")],
  ]);
  return [card("Calls", counts)];
}
