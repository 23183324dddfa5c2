// Links the flame graph, the search and the table of functions, for a profile or for a comparison.

import { byId, inputById, themed } from "./dom.js";
import { Flame } from "./flame.js";
import { showFunctions } from "./functions.js";
import { functionKey } from "./model.js";
import { matcher } from "./pattern.js";
import { change, stored, storedAll } from "./state.js";
import { rootFrame } from "./trees.js";
import { share } from "./units.js";
/** @import { Changes } from "./change.js" */
/** @import { Model, Sums, Weights } from "./model.js" */
/** @import { Frame } from "./trees.js" */

/**
 * The samples to explore.
 * @typedef {object} Scene
 * @property {Model} model
 * @property {Weights} weights
 * @property {Sums} sums By function.
 * @property {(weight: number) => string} format
 * @property {number} unsampled The CPU time that no sample accounts for.
 * @property {boolean} hasMargins Whether the functions' own margins apply to these weights.
 * @property {Changes | null} changes In a comparison, whose weights are the old plus the new.
 * @property {Annotation[]} annotations
 */

/** Shows a scene with the zoom, the search and the function that the URL has. */
export class Explorer {
  /** @param {Scene} scene */
  constructor(scene) {
    this.scene = scene;
    this.isBottomUp = false;
    this.flame = new Flame(this, rootFrame(scene.model, scene.weights, false));

    // Back undoes a search as a whole, and not letter by letter.
    byId("search").addEventListener("input", () => change({ search: inputById("search").value }, stored("search") === null));
    byId("zoom-out").addEventListener("click", () => this.zoom(this.flame.root));
    byId("top-down").addEventListener("click", () => change({ view: null, zoom: null }));
    byId("bottom-up").addEventListener("click", () => change({ view: "bottom-up", zoom: null }));
  }

  /** @param {Scene} scene */
  show(scene) {
    const [typed, isBottomUp] = [stored("search") ?? "", stored("view") === "bottom-up"];
    const isSameTree = scene === this.scene && isBottomUp === this.isBottomUp;
    Object.assign(this, { scene, isBottomUp });
    if (inputById("search").value !== typed) inputById("search").value = typed;
    byId("top-down").ariaPressed = String(!isBottomUp);
    byId("bottom-up").ariaPressed = String(isBottomUp);

    const { model, weights, changes } = scene;
    const isMatch = matcher(typed);
    const matches = isMatch && model.data.functions.map(({ name }) => isMatch(name));
    const found = matches && (changes?.phrase(changes.ofSteps((side) => model.under(side, matches))) ?? `${share(model.under(weights, matches), weights.whole)} match`);
    byId("found").textContent = found;
    this.flame.matches = matches;
    this.flame.show(isSameTree ? this.flame.root : rootFrame(model, weights, isBottomUp), storedAll("zoom"));
    showFunctions(scene, matches);
  }

  /** @param {Frame} frame */
  zoom(frame) {
    change({ zoom: frame.keys, ...(frame.parent && { function: functionKey(frame.model.data.functions[frame.func]) }) });
  }

  /** @param {Frame} frame */
  size(frame) {
    const { changes, weights, format } = this.scene;
    return changes?.phrase(changes.ofSteps((side) => frame.weighedBy(side))) ?? `${share(frame.total, weights.whole)} · ${format(frame.total)}`;
  }

  /** @param {Frame} frame */
  describe(frame) {
    if (this.scene.weights.whole === 0) return "There are no samples here.";
    const { name, module } = frame.model.data.functions[frame.func] ?? { name: "all", module: "" };
    return `${this.size(frame)} · ${name}${module && ` in ${module}`}`;
  }

  /** @param {Frame} frame */
  detail(frame) {
    const { functions, places, files } = frame.model.data;
    const { name, module } = functions[frame.func] ?? { name: "all", module: "" };
    const [, file, line] = places[frame.place] ?? [0, -1, 0];
    return [name, this.size(frame), file >= 0 ? files[file] + (line > 0 ? `:${line}` : "") : "", module].filter(Boolean);
  }

  /** In a comparison, red has grown and blue has shrunk. @param {Frame} frame */
  colour(frame) {
    const it = this.scene.changes?.ofSteps((side) => frame.weighedBy(side));
    if (!it) return null;
    const strength = 45 + (55 * Math.abs(it.change)) / Math.max(it.old, it.new);
    return it.tone === "noise" ? themed("--frame-quiet") : `color-mix(in srgb, ${themed(`--frame-${it.tone}`)} ${strength}%, ${themed("--card")})`;
  }
}
