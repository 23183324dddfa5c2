// The bar that lists every filter in force, on every tab, each with a button that clears it.

import { button, byId, el, refill } from "./dom.js";
import { change, stored, storedAll, storedRange } from "./state.js";
/** @import { Changes as Update } from "./state.js" */

/** @typedef {[label: string, clearing: Update]} Chip */

/** @returns {Chip[]} */
function chipsOfState() {
  const [range, threads, zoomed, search, service] = [storedRange("time"), storedAll("thread"), storedAll("zoom").at(-1), stored("search"), stored("service")];
  const ofThreads = threads.map((key) => {
    const [, tid, ...name] = key.split(" ");
    return [`Thread ${name.join(" ")} ${tid}`, { thread: threads.filter((other) => other !== key) }];
  });
  const chips = [
    service && [`Service ${service}`, { service: null }],
    range && [`${range[0].toFixed(2)} to ${range[1].toFixed(2)} s`, { time: null }],
    ...ofThreads,
    zoomed && [`Zoomed to ${zoomed.split("\n").pop()}`, { zoom: null }],
    search && [`Search ${search}`, { search: null }],
  ];
  return /** @type {Chip[]} */ (chips.filter(Boolean));
}

/** @param {Chip[]} more @param {string | null} fixed The filters of the command line, which the page cannot undo. */
export function showFilters(more, fixed) {
  const chips = [...chipsOfState(), ...more];
  const buttons = chips.map(([label, clearing]) => button(label, () => change(clearing), { class: "chip", title: `${label}: click to clear` }));
  const everything = Object.assign({}, ...chips.map(([, clearing]) => clearing), { thread: null });
  const hadFocus = byId("filters").contains(document.activeElement);
  refill(
    byId("filters"),
    el("span", { class: "hint" }, fixed ? `Made from only the samples ${fixed}` : chips.length > 0 ? "Filters" : "No filters"),
    ...buttons,
    chips.length > 1 && button("Clear all", () => change(everything)),
  );
  if (hadFocus && chips.length === 0) byId("filters").focus();
}
