// The timeline, with a row for each thread. Dragging selects a range of time, a click the whole run,
// and a label its thread.

import { incidents, timeAxis } from "./chart.js";
import { brushFor, button, byId, el, fill, inputById, refill, spread, themed } from "./dom.js";
import { onDrag } from "./drag.js";
import { threadKey } from "./model.js";
import { matcher } from "./pattern.js";
import { change, rangeText } from "./state.js";
import { count, share } from "./units.js";
/** @import { Narrowing } from "./model.js" */

/** @typedef {{key: string, label: string, sum: number, slots: Float64Array}} Lane */

const LANE_HEIGHT = 22;
const MAX_LANES = 200;
const LANES_IN_VIEW = 8;
const MIN_BAR_PIXELS = 3;

/**
 * The rows: one for all threads together, then the chosen ones, and the busiest that the search finds.
 * @param {Data} data @param {Series} series @param {Narrowing} narrowing @returns {Lane[]}
 */
function lanesOf(data, series, { threads, hidesIdle }) {
  /** @param {number} entry */
  const weightOf = (entry) => (hidesIdle && series.idle[entry] ? 0 : series.weights[entry]);
  const sums = new Float64Array(data.threads.length);
  series.threads.forEach((thread, entry) => (sums[thread] += weightOf(entry)));
  const busiest = [...sums.keys()].filter((thread) => sums[thread] > 0).sort((a, b) => sums[b] - sums[a]);
  const isFound = matcher(inputById("thread-search").value) ?? (() => true);
  const found = busiest.filter((number) => isFound(data.threads[number].name) || isFound(String(data.threads[number].tid)));
  const listed = new Set(found.slice(0, MAX_LANES));
  const shown = busiest.filter((number) => listed.has(number) || threads.has(threadKey(data.threads[number])));

  const slots = series.slot_starts.length - 1;
  /** @param {string} key @param {string} label @param {number} sum */
  const lane = (key, label, sum) => ({ key, label, sum, slots: new Float64Array(slots) });
  const label = `All threads (${count(busiest.length)}${shown.length < busiest.length ? `, ${count(shown.length)} listed` : ""})`;
  const all = lane("", label, sums.reduce((sum, more) => sum + more, 0));
  const lanes = new Map(shown.map((number) => {
    const thread = data.threads[number];
    return [number, lane(threadKey(thread), `${thread.name} ${thread.tid}`, sums[number])];
  }));
  for (let slot = 0; slot < slots; slot++) {
    for (let entry = series.slot_starts[slot]; entry < series.slot_starts[slot + 1]; entry++) {
      const own = lanes.get(series.threads[entry]);
      if (own) own.slots[slot] += weightOf(entry);
      all.slots[slot] += weightOf(entry);
    }
  }
  return [all, ...lanes.values()];
}

/** The timeline, which puts the range of time and the threads that are selected in it into the URL. */
export class Timeline {
  /** @param {() => void} onSearch */
  constructor(onSearch) {
    this.duration = 1;
    /** @type {Lane[]} */
    this.lanes = [];
    /** @type {Narrowing} */
    this.narrowing = { range: null, threads: new Set(), hidesIdle: false };
    /** The field whose text has been edited, and not yet entered. @type {HTMLInputElement | null} */
    this.edited = null;

    onDrag(byId("tracks"), (shares) => this.showRange(this.toRange(shares)), (shares) => this.select(this.toRange(shares)));
    byId("whole-run").addEventListener("click", () => this.select(null));
    byId("thread-search").addEventListener("input", onSearch);
    for (const edge of [inputById("from"), inputById("to")]) {
      edge.addEventListener("input", () => (this.edited = edge));
      edge.addEventListener("change", () => this.enter(edge.id));
    }
  }

  /** @param {Data} data @param {Series} series @param {Narrowing} narrowing */
  show(data, series, narrowing) {
    this.duration = data.duration_s;
    this.narrowing = narrowing;
    this.lanes = lanesOf(data, series, narrowing);
    byId("thread-search").hidden = data.threads.length <= LANES_IN_VIEW;
    refill(byId("timeline-axis"), timeAxis(this.duration));
    refill(byId("incidents"), ...incidents(data));
    this.showRange(narrowing.range);
    this.draw();
  }

  /** @param {TimeRange | null} shares @returns {TimeRange | null} */
  toRange(shares) {
    return shares && [shares[0] * this.duration, shares[1] * this.duration];
  }

  /** The end that was typed stays. If the other is now in its way, that one opens up. @param {string} typed */
  enter(typed) {
    const [from, to] = ["from", "to"].map((id) => Math.min(Math.max(inputById(id).valueAsNumber, 0), this.duration));
    const isOrdered = from < to;
    this.edited = null;
    this.select([typed === "from" || isOrdered ? from || 0 : 0, typed === "to" || isOrdered ? to || this.duration : this.duration]);
  }

  /** @param {TimeRange | null} range */
  select(range) {
    change({ time: rangeText(range && range[0] < range[1] ? range : null, 4) });
    this.showRange(this.narrowing.range);
  }

  /** @param {TimeRange | null} range */
  showRange(range) {
    const [from, to] = range ?? [0, this.duration];
    spread(byId("range"), from / this.duration, to / this.duration).hidden = !range;
    byId("whole-run").ariaDisabled = String(!range);
    for (const [id, time] of Object.entries({ from, to })) {
      const [field, text] = [inputById(id), time.toFixed(2)];
      // While a recording grows, its end must not overwrite a field that is about to be typed in.
      const isInUse = field === this.edited || (field === document.activeElement && !range);
      if (!isInUse && field.value !== text) field.value = text;
    }
  }

  /** @param {string} key */
  toggle(key) {
    const { threads } = this.narrowing;
    change({ thread: key === "" ? null : threads.has(key) ? [...threads].filter((other) => other !== key) : [...threads, key] });
  }

  draw() {
    const { threads } = this.narrowing;
    /** @param {string} key */
    const isChosen = (key) => (key === "" ? threads.size === 0 : threads.has(key));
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
      brush.fillStyle = threads.size === 0 || isChosen(this.lanes[lane].key) ? chosen : other;
      brush.beginPath();
      sums.forEach((sum, bar) => {
        const height = Math.ceil((sum / (lane === 0 ? highest[0] : ofThreads)) * (LANE_HEIGHT - 4));
        if (sum > 0) brush.rect(bar * width, (lane + 1) * LANE_HEIGHT - 1 - height, width, height);
      });
      brush.fill();
    });
  }
}
