// The flame graph's tree of frames. A frame's children are computed only once it is wide enough to
// show.

import { NONE, functionKey } from "./model.js";
/** @import { Model, Weights } from "./model.js" */

/** @typedef {(frame: Frame, add: (step: number, origin: number) => void) => void} Expansion */
/** @typedef {{model: Model, weights: Weights, part: "own" | "total", expand: Expansion}} Shape */

/** A frame of the flame graph, top-down or bottom-up. */
export class Frame {
  /** @param {number} func @param {Frame | null} parent @param {Shape} shape */
  constructor(func, parent, shape) {
    this.func = func;
    this.parent = parent;
    this.shape = shape;
    this.model = shape.model;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.total = 0;
    /** The call tree steps that are merged into this frame. @type {number[]} */
    this.steps = [];
    /** For each, the step whose weight it has: itself or, from the bottom up, the sampled one. @type {number[]} */
    this.origins = [];
    /** @type {Frame[] | null} */
    this.known = null;
  }

  /** Widest first. @returns {Frame[]} */
  get children() {
    if (this.known) return this.known;
    /** @type {Map<number, Frame>} */
    const children = new Map();
    const weights = this.shape.weights[this.shape.part];
    this.shape.expand(this, (step, origin) => {
      const weight = weights[origin];
      if (weight === 0) return;
      const func = this.model.func[step];
      let child = children.get(func);
      if (!child) children.set(func, (child = new Frame(func, this, this.shape)));
      child.total += weight;
      child.steps.push(step);
      child.origins.push(origin);
    });
    this.known = [...children.values()].sort((a, b) => b.total - a.total);
    return this.known;
  }

  /** What its samples weigh by other weights. @param {Weights} weights */
  weighedBy(weights) {
    return this.parent ? this.origins.reduce((sum, step) => sum + weights[this.shape.part][step], 0) : weights.whole;
  }

  /** The index of the source location that has most of its weight. */
  get place() {
    /** @type {Map<number, number>} */
    const sums = new Map();
    this.steps.forEach((step, at) => {
      const place = this.model.data.step_places[step];
      sums.set(place, (sums.get(place) ?? 0) + this.shape.weights[this.shape.part][this.origins[at]]);
    });
    return [...sums].reduce((best, next) => (next[1] > best[1] ? next : best), [NONE, 0])[0];
  }

  /** Follows a path of function keys down, as far as it exists. @param {string[]} keys */
  descend(keys) {
    let frame = /** @type {Frame} */ (this);
    for (const key of keys) {
      const func = this.model.functionsByKey.get(key);
      const child = frame.children.find((child) => child.func === func);
      if (!child) break;
      frame = child;
    }
    return frame;
  }

  /** Its path as function keys, which survive when the frames are built again. */
  get keys() {
    return this.path.map(({ func }) => functionKey(this.model.data.functions[func]));
  }

  /** The frames from the root's child down to this one. */
  get path() {
    const path = [];
    for (let frame = /** @type {Frame} */ (this); frame.parent; frame = frame.parent) path.push(frame);
    return path.reverse();
  }
}

/** @param {Model} model @param {Weights} weights @param {boolean} isBottomUp */
export function rootFrame(model, weights, isBottomUp) {
  /** @type {Expansion} */
  const callees = (frame, add) => {
    for (const first of frame.parent ? frame.steps.map((step) => model.firstCallee[step]) : [model.firstRoot]) {
      for (let step = first; step !== NONE; step = model.nextSibling[step]) add(step, step);
    }
  };
  /** @type {Expansion} */
  const callers = (frame, add) => {
    if (!frame.parent) weights.own.forEach((_, step) => add(step, step));
    frame.steps.forEach((step, at) => model.caller[step] !== NONE && add(model.caller[step], frame.origins[at]));
  };
  const root = new Frame(NONE, null, { model, weights, part: isBottomUp ? "own" : "total", expand: isBottomUp ? callers : callees });
  root.total = weights.whole;
  return root;
}
