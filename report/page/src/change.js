// The two sides of a comparison, and the test that tells a change from noise. It is the test of
// `report/src/diff/noise.rs`, for the frames and callers that only the page knows.

import { amount, percent, seconds } from "./units.js";
/** @import { Model, Sums, Weights } from "./model.js" */

/** @typedef {{old: number, new: number, change: number, noise: number, tone: "more" | "less" | "noise", verdict: string}} Change */

/** The old and the new weights of the merged call tree. */
export class Changes {
  /** @param {Model} model @param {Comparison} comparison */
  constructor(model, comparison) {
    this.comparison = comparison;
    /** The old and the new weights, and then their squares. */
    this.byStep = [...comparison.weights, ...comparison.squares].map((own) => model.sumUp(Float64Array.from(own)));
    this.byFunction = this.byStep.map((weights) => model.byFunction(weights));
  }

  /** @param {(weights: Weights) => number} sumOf */
  ofSteps(sumOf) {
    return this.judge(this.byStep.map(sumOf));
  }

  /** @param {number} func @param {keyof Sums} part */
  ofFunction(func, part) {
    return this.judge(this.byFunction.map((sums) => sums[part][func]));
  }

  /** @param {number[]} sums As in `byStep`. @returns {Change} */
  judge(sums) {
    const { test, verdicts } = this.comparison;
    const [old, now, ...squares] = sums;
    const [oldWeight, newWeight] = [0, 1].map((side) => (sums[side] > 0 ? squares[side] / sums[side] : test.typical_weights[side]));
    const noise = test.sigmas * Math.sqrt(Math.max(old * newWeight + now * oldWeight, squares[0] + squares[1]));
    const outcome = Math.abs(now - old) <= noise ? 2 : Number(now < old);
    return { old, new: now, change: now - old, noise, tone: /** @type {const} */ (["more", "less", "noise"])[outcome], verdict: verdicts[outcome] };
  }

  /** @param {number} value */
  format(value) {
    const { unit, basis } = this.comparison;
    const text = unit === "percent" ? percent(value) : unit === "seconds" ? seconds(value) : amount({ unit }, value);
    return basis === "second" && value > 0 ? `${text}/s` : text;
  }

  /** @param {number} value */
  signed(value) {
    const size = this.comparison.unit === "percent" ? `${Math.abs(value).toFixed(1)} points` : this.format(Math.abs(value));
    return (value < 0 ? "−" : "+") + size;
  }

  /** @param {Change} it */
  phrase(it) {
    const relative = it.old > 0 ? `${it.change < 0 ? "−" : "+"}${Math.abs((100 * it.change) / it.old).toFixed(0)}%` : "new";
    return `${this.format(it.old)} → ${this.format(it.new)}, ${relative}, ${it.verdict}`;
  }
}
