// The page's state, which lives in the fragment of its URL. So reload, Back and a copied link work,
// in an exported file too.

/** @typedef {Record<string, string | string[] | null>} Changes */

/** @type {(() => void)[]} */
const listeners = [];
addEventListener("popstate", () => listeners.forEach((listener) => listener()));

/** @param {() => void} listener Is called after `change`, Back and Forward. */
export function onChange(listener) {
  listeners.push(listener);
}

/** Stores, and has the page show the new state. @param {Changes} changes @param {boolean} isStep */
export function change(changes, isStep = true) {
  store(changes, isStep);
  listeners.forEach((listener) => listener());
}

/** @param {string} name */
export function stored(name) {
  return storedAll(name)[0] ?? null;
}

/** @param {string} name */
export function storedAll(name) {
  return new URLSearchParams(location.hash.slice(1)).getAll(name);
}

/** A pair of numbers, which the URL has as `FROM-TO`. @param {string} name @returns {TimeRange | null} */
export function storedRange(name) {
  const [from, to] = (stored(name) ?? "").split("-").map(parseFloat);
  return from < to && Number.isFinite(to) ? [from, to] : null;
}

/** @param {TimeRange | null} range @param {number} decimals */
export function rangeText(range, decimals) {
  return range && range.map((time) => time.toFixed(decimals)).join("-");
}

/** @param {Changes} changes Null or an empty text removes an entry. @param {boolean} isStep Whether Back undoes it. */
export function store(changes, isStep = true) {
  const state = new URLSearchParams(location.hash.slice(1));
  const before = String(state);
  for (const [name, value] of Object.entries(changes)) {
    state.delete(name);
    for (const entry of [value].flat()) if (entry) state.append(name, entry);
  }
  state.sort();
  if (String(state) !== before) history[isStep ? "pushState" : "replaceState"](null, "", `#${state}`);
}
