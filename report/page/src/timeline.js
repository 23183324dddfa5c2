// The timeline, with a row for each thread. Dragging selects a range of time, a click the whole run,
// and a label its thread.

import { incidents, timeAxis } from "./chart.js";
import { brushFor, button, byId, el, fill, inputById, refill, spread, themed } from "./dom.js";
import { onDrag } from "./drag.js";
import { threadKey } from "./model.js";
import { count, share } from "./units.js";

/** @typedef {{key: string, label: string, sum: number, slots: Float64Array}} Lane */

const LANE_HEIGHT = 22;
const MAX_LANES = 200;
const MIN_BAR_PIXELS = 3;

/** The rows: one for all threads together, then the busiest threads. @param {Data} data @param {Series} series @returns {Lane[]} */
function lanesOf(data, series) {
  const sums = new Float64Array(data.threads.length);
  series.threads.forEach((thread, entry) => (sums[thread] += series.weights[entry]));
  const busiest = [...sums.keys()].filter((thread) => sums[thread] > 0).sort((a, b) => sums[b] - sums[a]);
  const slots = series.slot_starts.length - 1;
  /** @param {string} key @param {string} label @param {number} sum */
  const lane = (key, label, sum) => ({ key, label, sum, slots: new Float64Array(slots) });
  const label = `All threads (${count(busiest.length)})`;
  const all = lane("", label, sums.reduce((sum, more) => sum + more, 0));
  const lanes = new Map(busiest.slice(0, MAX_LANES).map((number) => {
    const thread = data.threads[number];
    return [number, lane(threadKey(thread), `${thread.name} ${thread.tid}`, sums[number])];
  }));
  for (let slot = 0; slot < slots; slot++) {
    for (let entry = series.slot_starts[slot]; entry < series.slot_starts[slot + 1]; entry++) {
      const own = lanes.get(series.threads[entry]);
      if (own) own.slots[slot] += series.weights[entry];
      all.slots[slot] += series.weights[entry];
    }
  }
  return [all, ...lanes.values()];
}

/** The timeline, and the range of time and the threads that are selected in it. */
export class Timeline {
  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
    this.duration = 1;
    /** @type {Lane[]} */
    this.lanes = [];
    /** @type {TimeRange | null} */
    this.range = null;
    /** Empty for all. @type {Set<string>} */
    this.threads = new Set();

    onDrag(byId("tracks"), (shares) => this.showRange(this.toRange(shares)), (shares) => this.select(this.toRange(shares)));
    byId("whole-run").addEventListener("click", () => this.select(null));
    const edges = [inputById("from"), inputById("to")];
    const typed = () => this.select([edges[0].valueAsNumber || 0, edges[1].valueAsNumber || this.duration]);
    edges.forEach((edge) => edge.addEventListener("change", typed));
  }

  /** @param {Data} data @param {Series} series */
  show(data, series) {
    this.duration = data.duration_s;
    this.lanes = lanesOf(data, series);
    fill(byId("timeline-axis"), timeAxis(this.duration));
    fill(byId("incidents"), ...incidents(data));
    this.showRange(this.range);
    this.draw();
  }

  /** @param {TimeRange | null} shares @returns {TimeRange | null} */
  toRange(shares) {
    return shares && [shares[0] * this.duration, shares[1] * this.duration];
  }

  /** @param {TimeRange | null} range @returns {TimeRange | null} */
  tidy(range) {
    if (!range) return null;
    const [from, to] = range.map((time) => Math.min(Math.max(time, 0), this.duration)).sort((a, b) => a - b);
    return [from, to];
  }

  /** @param {TimeRange | null} range */
  select(range) {
    this.range = this.tidy(range);
    this.showRange(this.range);
    this.onChange();
  }

  /** @param {TimeRange | null} range */
  showRange(range) {
    const [from, to] = range ?? [0, this.duration];
    spread(byId("range"), from / this.duration, to / this.duration).hidden = !range;
    byId("whole-run").toggleAttribute("disabled", !range);
    inputById("from").value = from.toFixed(2);
    inputById("to").value = to.toFixed(2);
  }

  /** @param {string} key */
  toggle(key) {
    if (key === "") this.threads.clear();
    else if (!this.threads.delete(key)) this.threads.add(key);
    this.draw();
    this.onChange();
  }

  draw() {
    /** @param {string} key */
    const isChosen = (key) => (key === "" ? this.threads.size === 0 : this.threads.has(key));
    const labels = this.lanes.map(({ key, label, sum }) => {
      const toggle = button("", () => this.toggle(key), { "aria-pressed": String(isChosen(key)), "data-key": `thread ${key}`, title: label });
      fill(toggle, el("span", {}, label), el("small", {}, share(sum, this.lanes[0].sum)));
      return toggle;
    });
    refill(byId("lanes"), ...labels);

    const canvas = /** @type {HTMLCanvasElement} */ (byId("timeline-canvas"));
    const brush = brushFor(canvas, this.lanes.length * LANE_HEIGHT);
    const slots = this.lanes[0].slots.length;
    // Each bar sums several slots, to smooth out sampling noise.
    const perBar = Math.max(1, Math.ceil((MIN_BAR_PIXELS * slots) / Math.max(canvas.clientWidth, 1)));
    const bars = this.lanes.map((lane) => {
      const sums = new Float64Array(Math.ceil(slots / perBar));
      lane.slots.forEach((weight, slot) => (sums[Math.floor(slot / perBar)] += weight));
      return sums;
    });
    const highest = bars.map((sums) => Math.max(...sums));
    const [width, ofThreads] = [(canvas.clientWidth * perBar) / slots, Math.max(...highest.slice(1))];
    const [chosen, other] = ["--accent", "--frame-quiet"].map(themed);
    bars.forEach((sums, lane) => {
      brush.fillStyle = this.threads.size === 0 || isChosen(this.lanes[lane].key) ? chosen : other;
      brush.beginPath();
      sums.forEach((sum, bar) => {
        const height = Math.ceil((sum / (lane === 0 ? highest[0] : ofThreads)) * (LANE_HEIGHT - 4));
        if (sum > 0) brush.rect(bar * width, (lane + 1) * LANE_HEIGHT - 1 - height, width, height);
      });
      brush.fill();
    });
  }
}
