// The call tree and the sums over it. Each sum is one pass over flat arrays, which keeps large
// profiles fast.

/** @typedef {{own: Float64Array, total: Float64Array, counts: Float64Array}} Sums */
/** @typedef {Sums & {whole: number, samples: number, squares: number}} Weights By step. */
/** @typedef {{range: TimeRange | null, threads: Set<string>, hidesIdle: boolean}} Narrowing No threads means all. */

export const NONE = -1;

/** A key that identifies a function across updates of a live recording, which renumber them. @param {Func} func */
export function functionKey({ name, module, kind }) {
  return `${kind}\n${module}\n${name}`;
}

/** @param {Data["threads"][number]} thread */
export function threadKey({ pid, tid, name }) {
  return `${pid} ${tid} ${name}`;
}

/** The call tree as flat arrays, indexed by step (a node of the tree). */
export class Model {
  /** @param {Tree} data */
  constructor(data) {
    const size = data.step_places.length;
    this.data = data;
    this.size = size;
    this.caller = new Int32Array(size);
    this.func = new Int32Array(size);
    this.firstCallee = new Int32Array(size).fill(NONE);
    this.nextSibling = new Int32Array(size);
    this.firstRoot = NONE;
    for (let step = 0; step < size; step++) {
      const distance = data.step_caller_distances[step];
      this.func[step] = data.places[data.step_places[step]][0];
      this.caller[step] = distance > 0 ? step - distance : NONE;
      this.nextSibling[step] = distance > 0 ? this.firstCallee[step - distance] : this.firstRoot;
      if (distance > 0) this.firstCallee[step - distance] = step;
      else this.firstRoot = step;
    }
    this.isOutermost = this.findOutermost();
    this.functionsByKey = new Map(data.functions.map((func, number) => [functionKey(func), number]));
  }

  /** For each step, whether its function is absent from its callers. This makes recursion count once. */
  findOutermost() {
    const isOutermost = new Uint8Array(this.size);
    const active = new Int32Array(this.data.functions.length);
    for (let step = this.firstRoot; step !== NONE; ) {
      isOutermost[step] = Number(active[this.func[step]]++ === 0);
      let next = this.firstCallee[step];
      for (; next === NONE && step !== NONE; step = this.caller[step]) {
        active[this.func[step]]--;
        next = this.nextSibling[step];
      }
      step = next;
    }
    return isOutermost;
  }

  /** @param {Data} data @param {Series} series @param {Narrowing} narrowing @returns {Weights} */
  weigh(data, series, { range, threads, hidesIdle }) {
    const slots = series.slot_starts.length - 1;
    const [from, to] = (range ?? [0, Infinity]).map((time) => Math.min(slots, Math.round((time / data.duration_s) * slots)));
    const isWanted = data.threads.map((thread) => threads.size === 0 || threads.has(threadKey(thread)));
    const own = new Float64Array(this.size);
    const counts = own.slice();
    let [samples, squares] = [0, 0];
    for (let entry = series.slot_starts[from]; entry < series.slot_starts[to]; entry++) {
      if (!isWanted[series.threads[entry]] || (hidesIdle && series.idle[entry])) continue;
      own[series.steps[entry]] += series.weights[entry];
      counts[series.steps[entry]] += series.counts[entry];
      samples += series.counts[entry];
      squares += series.weights[entry] ** 2 / Math.max(1, series.counts[entry]);
    }
    return { ...this.sumUp(own), counts, samples, squares };
  }

  /** Adds each step's own weight to its callers. @param {Float64Array} own @returns {Weights} */
  sumUp(own) {
    const total = own.slice();
    for (let step = this.size - 1; step >= 0; step--) {
      if (this.caller[step] !== NONE) total[this.caller[step]] += total[step];
    }
    return { own, total, counts: new Float64Array(this.size), whole: own.reduce((sum, more) => sum + more, 0), samples: 0, squares: 0 };
  }

  /** @param {Weights} weights @returns {Sums} */
  byFunction(weights) {
    const own = new Float64Array(this.data.functions.length);
    const [total, counts] = [own.slice(), own.slice()];
    for (let step = 0; step < this.size; step++) {
      own[this.func[step]] += weights.own[step];
      counts[this.func[step]] += weights.counts[step];
      if (this.isOutermost[step]) total[this.func[step]] += weights.total[step];
    }
    return { own, total, counts };
  }

  /** The total weight of the stacks that contain a matching function. @param {Weights} weights @param {boolean[]} isMatch */
  under(weights, isMatch) {
    const isUnder = new Uint8Array(this.size);
    let sum = 0;
    for (let step = 0; step < this.size; step++) {
      const caller = this.caller[step];
      if (isMatch[this.func[step]] || (caller !== NONE && isUnder[caller])) {
        isUnder[step] = 1;
        sum += weights.own[step];
      }
    }
    return sum;
  }

  /**
   * A function's callers, callees and source lines. Under recursion a sample counts for the
   * outermost caller, and for the innermost callee and line.
   * @param {Weights} weights @param {number} func
   */
  callersAndCallees(weights, func) {
    /** @type {Map<number, number>[]} */
    const [callers, callees, places, ownPlaces] = [new Map(), new Map(), new Map(), new Map()];
    /** @param {Map<number, number>} sums @param {number} key @param {number} weight */
    const add = (sums, key, weight) => weight > 0 && sums.set(key, (sums.get(key) ?? 0) + weight);
    // For each step below the function, its ancestor that the function's innermost call called
    // directly.
    const branch = new Int32Array(this.size).fill(NONE);
    for (let step = 0; step < this.size; step++) {
      const caller = this.caller[step];
      const own = weights.own[step];
      if (weights.total[step] === 0) continue;
      if (this.func[step] === func) {
        if (this.isOutermost[step] && caller !== NONE) add(callers, this.func[caller], weights.total[step]);
        add(places, this.data.step_places[step], own);
        add(ownPlaces, this.data.step_places[step], own);
        continue;
      }
      if (caller === NONE) continue;
      branch[step] = this.func[caller] === func ? step : branch[caller];
      if (branch[step] === NONE || own === 0) continue;
      add(callees, this.func[branch[step]], own);
      add(places, this.data.step_places[this.caller[branch[step]]], own);
    }
    return { callers, callees, places, ownPlaces };
  }
}
