// The timeline of a whole store, with a row for each service. Dragging selects the range that the
// rest of the page shows, or a second one to compare it with.

import { brushFor, button, byId, el, fill, inputById, refill, spread, themed } from "./dom.js";
import { onDrag } from "./drag.js";
import { rangeText, store, stored, storedRange } from "./state.js";
import { share } from "./units.js";

const SERVICE_HEIGHT = 26;
const MAX_TICKS = 8;
const TICK_STEPS_S = [1, 5, 15, 30, 60, 300, 900, 1800, 3600, 10_800, 21_600, 43_200, 86_400, 172_800, 604_800, 2_419_200, 9_676_800];

/** Local time, as an input of the type `datetime-local` takes it. @param {number} unixTime */
function localText(unixTime) {
  const date = new Date(1000 * unixTime);
  return Number.isNaN(date.getTime()) ? "" : new Date(date.getTime() - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, 19);
}

/** @param {Overview} overview */
function clockAxis({ from_s, to_s }) {
  const step = TICK_STEPS_S.find((step) => step * MAX_TICKS >= to_s - from_s) ?? to_s - from_s;
  const offset = 60 * new Date(1000 * from_s).getTimezoneOffset();
  const axis = el("div", { class: "axis", "aria-hidden": "true" });
  for (let time = Math.ceil((from_s - offset) / step) * step + offset; time + step / 3 < to_s; time += step) {
    const [at, text] = [(time - from_s) / (to_s - from_s), localText(time)];
    const day = new Date(1000 * time).toLocaleDateString([], { weekday: "short", day: "numeric", month: "short" });
    const label = step >= 86_400 || text.endsWith("00:00:00") ? day : text.slice(11, step < 60 ? 19 : 16);
    axis.append(spread(el("span", {}, label), at, at));
  }
  return axis;
}

/** The card with that timeline. */
export class StoreTimeline {
  /** @param {Overview} overview @param {() => void} onChange */
  constructor(overview, onChange) {
    this.overview = overview;
    this.onChange = onChange;
    /** Whether the next range that is chosen is the one to compare with. */
    this.isChoosingOld = false;

    byId("store").hidden = false;
    onDrag(byId("store-tracks"), (shares) => shares && this.mark(this.target(), this.toRange(shares)), (shares) => this.select(shares && this.toRange(shares)));
    byId("store-tracks").addEventListener("pointermove", (event) => this.tell(event));
    byId("store-range").addEventListener("submit", (event) => {
      event.preventDefault();
      const [from, to] = ["since", "until"].map((id) => new Date(inputById(id).value).getTime() / 1000);
      inputById("until").setCustomValidity(from < to ? "" : "The range must end later than it starts.");
      if (inputById("until").reportValidity()) this.select([from, to]);
    });
    byId("store-range").addEventListener("input", () => inputById("until").setCustomValidity(""));
    byId("compare").addEventListener("click", () => {
      this.isChoosingOld = !this.isChoosingOld && !storedRange("old");
      store({ old: null });
      this.showSelection();
    });
  }

  target() {
    return this.isChoosingOld ? "old" : "range";
  }

  /** @param {TimeRange} shares @returns {TimeRange} */
  toRange([from, to]) {
    const { from_s, to_s } = this.overview;
    return [Math.floor(from_s + from * (to_s - from_s)), Math.ceil(from_s + to * (to_s - from_s))];
  }

  /** @param {TimeRange | null} range */
  select(range) {
    if (range) store(this.isChoosingOld ? { old: rangeText(range, 0) } : { range: rangeText(range, 0), time: null, thread: null });
    this.isChoosingOld &&= !range;
    this.onChange();
  }

  /** @param {"range" | "old"} name @param {TimeRange | null} range */
  mark(name, range) {
    const { from_s, to_s } = this.overview;
    const [from, to] = (range ?? [0, 0]).map((time) => Math.min(Math.max((time - from_s) / (to_s - from_s), 0), 1));
    spread(byId(`store-${name}-mark`), from, to).hidden = !range;
  }

  showSelection() {
    const [range, old] = [storedRange("range"), storedRange("old")];
    this.mark("range", range);
    this.mark("old", old);
    ["since", "until"].forEach((id, end) => (inputById(id).value = range ? localText(range[end]) : ""));
    byId("compare").textContent = old || this.isChoosingOld ? "Stop comparing" : "Compare with…";
    byId("store-hint").textContent = this.isChoosingOld ? "Now drag over, or enter, the range to compare with" : "Drag to select a range";
    const question = new URLSearchParams({ range: stored("range") ?? "", old: stored("old") ?? "" });
    const service = stored("service");
    if (service) question.set("service", service);
    byId("comparison").setAttribute("href", `${location.pathname.replace(/\/?$/, "/compare")}?${question}`);
    byId("comparison").hidden = !old;
    this.draw();
  }

  /** @param {PointerEvent} event */
  tell({ clientX, clientY }) {
    const { from_s, to_s, lanes, recorded } = this.overview;
    const { left, top, width } = byId("store-tracks").getBoundingClientRect();
    const at = (clientX - left) / width;
    const [lane, column] = [lanes[Math.floor((clientY - top) / SERVICE_HEIGHT)], Math.floor(at * recorded.length)];
    if (!lane || !(column in recorded)) return;
    const load = `${lane.service || "all services"} kept ${lane.mean[column].toFixed(2)} CPUs busy, and ${Math.max(lane.peak[column], lane.mean[column]).toFixed(2)} at the peak`;
    byId("store-status").textContent = `${localText(from_s + at * (to_s - from_s)).replace("T", " ")} · ${recorded[column] > 0 ? load : "no agent was recording"}`;
  }

  draw() {
    const { lanes, recorded } = this.overview;
    const chosen = stored("service") ?? "";
    const labels = lanes.map(({ service, cpu_s }) => {
      const choose = () => {
        store({ service: service === chosen ? null : service, thread: null, zoom: null });
        this.onChange();
      };
      const toggle = button("", choose, { "aria-pressed": String(service === chosen), "data-key": `service ${service}`, title: service });
      fill(toggle, el("span", {}, service || "All services"), el("small", {}, share(cpu_s, lanes[0].cpu_s)));
      return toggle;
    });
    refill(byId("store-lanes"), ...labels);
    fill(byId("store-axis"), clockAxis(this.overview));

    const canvas = /** @type {HTMLCanvasElement} */ (byId("store-canvas"));
    const brush = brushFor(canvas, lanes.length * SERVICE_HEIGHT);
    const [width, highest] = [canvas.clientWidth / recorded.length, Math.max(...lanes[0].peak, ...lanes[0].mean, 0.01)];
    /** @param {string} colour @param {number} alpha @param {(column: number) => [top: number, height: number]} bar */
    const paint = (colour, alpha, bar) => {
      Object.assign(brush, { fillStyle: themed(colour), globalAlpha: alpha }).beginPath();
      recorded.forEach((_, column) => brush.rect(column * width, bar(column)[0], Math.max(width, 1), bar(column)[1]));
      brush.fill();
    };
    paint("--muted", 0.15, (column) => [0, recorded[column] > 0 ? 0 : lanes.length * SERVICE_HEIGHT]);
    lanes.forEach(({ service, mean, peak }, lane) => {
      /** @param {number} load @returns {[number, number]} */
      const bar = (load) => [(lane + 1) * SERVICE_HEIGHT - 1, -Math.ceil((load / highest) * (SERVICE_HEIGHT - 4))];
      const colour = chosen === "" || chosen === service ? "--accent" : "--frame-quiet";
      paint(colour, 0.45, (column) => bar(peak[column]));
      paint(colour, 1, (column) => bar(mean[column]));
    });
  }
}
