// The table of functions, and the callers, callees and hot lines of the chosen one.

import { byId, el, refill } from "./dom.js";
import { showListing } from "./listing.js";
import { functionKey } from "./model.js";
import { change, stored } from "./state.js";
import { table } from "./table.js";
import { count, share } from "./units.js";
/** @import { Change, Changes } from "./change.js" */
/** @import { Scene } from "./explorer.js" */
/** @import { Column } from "./table.js" */

/** The id of the row for CPU time that no sample accounts for. */
const NOT_SAMPLED = -1;
const MIN_UNSAMPLED_SHARE = 0.005;

/** @param {Scene} scene @param {boolean[] | null} matches */
export function showFunctions(scene, matches) {
  const { model, sums, changes, unsampled } = scene;
  const { functions } = model.data;
  /** @param {number} func */
  const isListed = (func) => sums.total[func] > 0 && !["process", "marker"].includes(functions[func].kind);
  const rows = [...functions.keys()].filter((func) => isListed(func) && (!matches || matches[func]));
  const wanted = model.functionsByKey.get(stored("function") ?? "");
  /** @param {number} func */
  const importance = (func) => (changes ? importanceOf(changes.ofFunction(func, "own")) : sums.own[func]);
  const first = rows.reduce((best, func) => (importance(func) > importance(best) ? func : best), rows[0]);
  const chosen = wanted !== undefined && isListed(wanted) ? wanted : first;
  /** @param {number} func */
  const pick = (func) => func !== NOT_SAMPLED && change({ function: functionKey(functions[func]) }, false);
  /** @type {Column<number>[]} */
  const names = [
    { heading: "Function", value: (func) => functions[func]?.name ?? "[not sampled]", pick },
    { heading: "Module", value: (func) => functions[func]?.module ?? "" },
  ];
  const hasGap = !matches && unsampled > 0 && unsampled >= MIN_UNSAMPLED_SHARE * (scene.weights.whole + unsampled);
  const columns = changes ? changeColumns(changes, names) : shareColumns(scene, names);
  refill(byId("functions"), table("functions", columns, hasGap ? [...rows, NOT_SAMPLED] : rows, (func) => func === chosen));
  refill(byId("function"), ...(rows.length > 0 ? details(scene, chosen, pick) : []));
  showListing(scene.annotations.find(({ label, module }) => label === functions[chosen]?.name && (module ?? "") === functions[chosen].module));
}

/** @param {Scene} scene @param {Column<number>[]} names @returns {Column<number>[]} */
function shareColumns(scene, names) {
  const { sums, unsampled } = scene;
  const whole = scene.weights.whole + unsampled;
  return [
    weightColumn("Self", scene, (func) => sums.own[func] ?? unsampled, whole),
    weightColumn("Total", scene, (func) => sums.total[func] ?? unsampled, whole),
    ...names,
    { heading: "Samples", value: (func) => sums.counts[func] ?? 0, format: count },
    { heading: "Margin", value: (func) => margin(scene, func), format: (points) => `±${points.toFixed(1)}` },
  ];
}

/** @param {Changes} changes @param {Column<number>[]} names @returns {Column<number>[]} */
function changeColumns(changes, names) {
  /** @param {number} func */
  const own = (func) => changes.ofFunction(func, "own");
  return [
    ...sideColumns(changes, own),
    { heading: "Noise", value: (func) => own(func).noise, format: (noise) => `±${changes.signed(noise).slice(1)}` },
    changeColumn("With callees", changes, (func) => changes.ofFunction(func, "total")),
    ...names,
    { heading: "Verdict", value: (func) => own(func).verdict, tone: (func) => `verdict ${own(func).tone}` },
  ];
}

/** @param {Changes} changes @param {(row: number) => Change} of @returns {Column<number>[]} */
function sideColumns(changes, of) {
  return [
    { heading: "Old", value: (row) => of(row).old, format: (value) => changes.format(value) },
    { heading: "New", value: (row) => of(row).new, format: (value) => changes.format(value) },
    { ...changeColumn("Change", changes, of), isDefault: true },
  ];
}

/** @param {string} heading @param {Changes} changes @param {(row: number) => Change} of @returns {Column<number>} */
function changeColumn(heading, changes, of) {
  return { heading, value: (row) => of(row).change, format: (value) => changes.signed(value), rank: (row) => importanceOf(of(row)), tone: (row) => of(row).tone };
}

/** Real changes rank by their size, and above all that are within noise. @param {Change} it */
function importanceOf({ change, tone }) {
  return tone === "noise" ? -1 / Math.abs(change) : Math.abs(change);
}

/** The 95% margin of error of a function's self share, in percentage points. @param {Scene} scene @param {number} func */
function margin({ model, weights, sums, hasMargins }, func) {
  const known = hasMargins ? model.data.functions[func]?.error_pct : null;
  const [part, draws] = [(sums.own[func] ?? 0) / weights.whole, weights.whole ** 2 / weights.squares];
  return known ?? 196 * Math.sqrt((part * (1 - part)) / draws + 0.96 / draws ** 2);
}

/** @param {string} heading @param {Scene} scene @param {(row: number) => number} value @param {number} bar @returns {Column<number>} */
function weightColumn(heading, scene, value, bar) {
  return { heading, value, bar, format: (weight) => `${scene.format(weight)} ${share(weight, bar).padStart(6)}` };
}

/** @param {Scene} scene @param {number} func @param {(func: number) => void} pick */
function details(scene, func, pick) {
  const { model, changes } = scene;
  const { data } = model;
  const total = scene.sums.total[func];
  const around = model.callersAndCallees(scene.weights, func);
  const sides = changes?.byStep.map((weights) => model.callersAndCallees(weights, func)) ?? [];
  /** @param {string} id @param {Column<number>[]} columns @param {number[]} rows */
  const part = (id, columns, rows) => rows.length > 0 && el("div", { id }, table(id, columns, rows));
  /** @param {"callers" | "callees"} id @param {string} heading */
  const calls = (id, heading) => {
    const weights = changes
      ? sideColumns(changes, (other) => changes.judge(sides.map((side) => side[id].get(other) ?? 0)))
      : [weightColumn("Total", scene, (other) => around[id].get(other) ?? 0, total)];
    return part(id, [...weights, { heading, value: (other) => data.functions[other].name, pick }], [...around[id].keys()]);
  };
  /** @type {Column<number>[]} */
  const lineColumns = [
    weightColumn("Total", scene, (place) => around.places.get(place) ?? 0, total),
    weightColumn("Self", scene, (place) => around.ownPlaces.get(place) ?? 0, total),
    { heading: "Line", value: (place) => data.places[place][2], format: String },
    { heading: "File", value: (place) => data.files[data.places[place][1]].split("/").pop() ?? "" },
  ];
  const places = [...around.places.keys()].filter((place) => data.places[place][1] >= 0);
  const { name, module } = data.functions[func];
  return [
    el("h2", { class: "name" }, name),
    el("p", { class: "hint" }, [module, places.length > 0 ? data.files[data.places[places[0]][1]] : "no source lines"].filter(Boolean).join(" · ")),
    calls("callers", "Callers"),
    calls("callees", "Callees"),
    part("lines", lineColumns, places.filter((place) => data.places[place][2] > 0)),
  ];
}
