// Asks `safeprof view` about a store: for its timeline, and for the range that the URL selects.

import { byId } from "./dom.js";
import { StoreTimeline } from "./overview.js";
import { onChange, rangeText, store, stored, storedRange } from "./state.js";

const OVERVIEW_PAUSE_MS = 30_000;
/** The page opens on this much of the store's end. */
const FIRST_RANGE_S = 600;

/** Fails with the server's explanation. @param {string} question */
async function ask(question) {
  const response = await fetch(location.pathname.replace(/\/?$/, "/") + question);
  if (!response.ok) throw new Error((await response.text()) || "safeprof view has refused the request.");
  return response.json();
}

/** @param {unknown} problem Null if there is none. */
function showProblem(problem) {
  const text = problem instanceof Error && !(problem instanceof TypeError) ? problem.message : "safeprof view does not answer.";
  byId("no-data").textContent = problem ? text : "";
  byId("no-data").hidden = !problem;
  byId("profile").hidden = byId("headline").hidden = byId("tabs").hidden = Boolean(problem);
}

/** @param {(data: Data) => void} show @returns {Promise<() => void>} A function that redraws the timeline. */
export async function browse(show) {
  let shown = "";
  const load = async () => {
    const { from_s, to_s } = timeline.overview;
    if (!storedRange("range") && from_s > 0) store({ range: rangeText([Math.max(from_s, to_s - FIRST_RANGE_S), to_s], 0) }, false);
    timeline.showSelection();
    const service = stored("service");
    const question = `data?${new URLSearchParams({ range: rangeText(storedRange("range"), 0) ?? "", ...(service && { service }) })}`;
    if (question === shown) return;
    shown = question;
    byId("live").textContent = "Loading…";
    const answer = await ask(question).catch((/** @type {unknown} */ problem) => problem);
    // A later selection may have overtaken this one.
    if (question !== shown) return;
    byId("live").textContent = "";
    showProblem(answer instanceof Error ? answer : null);
    if (answer instanceof Error) shown = "";
    else show(answer);
  };
  const timeline = new StoreTimeline(await ask("overview"), load);
  onChange(load);
  setInterval(async () => {
    // Each answer costs the profiled host some CPU time, so a hidden page does not ask.
    if (document.hidden) return;
    timeline.overview = await ask("overview").catch(() => timeline.overview);
    if (!byId("store-range").contains(document.activeElement)) load();
  }, OVERVIEW_PAUSE_MS);
  load();
  return () => timeline.draw();
}
