// The main view of one analysis, which links the timeline, the flame graph and the table of
// functions.

import { byId, inputById } from "./dom.js";
import { Flame } from "./flame.js";
import { Functions, unsampledTime } from "./functions.js";
import { functionKey } from "./model.js";
import { rangeText, store, stored, storedAll, storedRange } from "./state.js";
import { Timeline } from "./timeline.js";
import { rootFrame } from "./trees.js";
import { amount, count, share } from "./units.js";
/** @import { Model } from "./model.js" */
/** @import { Frame } from "./trees.js" */

/** The controller that applies the timeline's selection and the search to the other views. */
export class Explorer {
  /** @param {Model} model @param {Series} series */
  constructor(model, series) {
    this.isBottomUp = false;
    this.timeline = new Timeline(() => {
      store({ time: rangeText(this.timeline.range, 4), thread: [...this.timeline.threads] });
      this.select(this.scene.model, this.scene.series);
    });
    this.functions = new Functions();
    this.scene = this.weigh(model, series);
    this.flame = new Flame(this, rootFrame(model, this.scene.weights, false));

    inputById("search").addEventListener("input", () => {
      // Back undoes a search as a whole, and not letter by letter.
      store({ search: inputById("search").value }, stored("search") === null);
      this.search();
    });
    byId("zoom-out").addEventListener("click", () => this.flame.zoom(this.flame.root));
    byId("top-down").addEventListener("click", () => this.turn(false));
    byId("bottom-up").addEventListener("click", () => this.turn(true));
    this.show(model, series);
  }

  /** Shows an analysis in the state that the URL has. @param {Model} model @param {Series} series */
  show(model, series) {
    this.timeline.range = storedRange("time");
    this.timeline.threads = new Set(storedAll("thread"));
    this.flame.zoomKeys = storedAll("zoom");
    if (inputById("search").value !== (stored("search") ?? "")) inputById("search").value = stored("search") ?? "";
    this.isBottomUp = stored("view") === "bottom-up";
    byId("top-down").ariaPressed = String(!this.isBottomUp);
    byId("bottom-up").ariaPressed = String(this.isBottomUp);
    this.timeline.show(model.data, series);
    this.select(model, series);
  }

  /** Redraws after a change of size or theme. */
  redraw() {
    this.timeline.draw();
    this.flame.layOut();
  }

  /** @param {Model} model @param {Series} series */
  weigh(model, series) {
    const weights = model.weigh(series, this.timeline.range, this.timeline.threads);
    return { model, series, weights, sums: model.byFunction(weights) };
  }

  /** @param {Model} model @param {Series} series */
  select(model, series) {
    this.scene = this.weigh(model, series);
    const { weights } = this.scene;
    const unsampled = unsampledTime(this.scene);
    const rest = unsampled > 0.005 * weights.whole ? `, and ${amount(series, unsampled)} not sampled` : "";
    byId("selected").textContent = `${series.subject}: ${amount(series, weights.whole)} in ${count(weights.samples)} samples${rest}`;
    this.flame.show(rootFrame(model, weights, this.isBottomUp));
    this.search();
  }

  /** @param {boolean} isBottomUp */
  turn(isBottomUp) {
    store({ view: isBottomUp ? "bottom-up" : null, zoom: null });
    this.show(this.scene.model, this.scene.series);
  }

  search() {
    const { model, weights } = this.scene;
    const text = inputById("search").value.trim().toLowerCase();
    const matches = text === "" ? null : model.data.functions.map(({ name }) => name.toLowerCase().includes(text));
    byId("found").textContent = matches ? `${share(model.under(weights, matches), weights.whole)} match` : "";
    this.flame.matches = matches;
    this.flame.draw();
    this.functions.show(this.scene, matches);
  }

  /** @param {Frame} frame */
  pick(frame) {
    store({ zoom: this.flame.zoomKeys });
    if (!frame.parent) return;
    this.functions.chosenKey = functionKey(this.scene.model.data.functions[frame.func]);
    this.functions.show(this.scene, this.flame.matches);
  }

  /** @param {Frame} frame */
  describe(frame) {
    const { model, series, weights } = this.scene;
    if (weights.samples === 0) return "There are no samples here.";
    const { name, module } = frame.parent ? model.data.functions[frame.func] : { name: "all", module: "" };
    return `${share(frame.total, weights.whole)} · ${amount(series, frame.total)} · ${name}${module && ` in ${module}`}`;
  }
}
