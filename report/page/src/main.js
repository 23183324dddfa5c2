// The page's entry point, which sets up the heading, the tabs and the theme.

import { button, byId, el, fill, refill } from "./dom.js";
import { Explorer } from "./explorer.js";
import { findings } from "./findings.js";
import { follow } from "./live.js";
import { Model } from "./model.js";
import { browse } from "./past.js";
import { store, stored } from "./state.js";
import { headline, trustCards, problemCount } from "./trust.js";
import { count, seconds } from "./units.js";

const TABS = { cpu: "CPU", wait: "Waits", io: "I/O", memory: "Memory", microarch: "Pipeline", calls: "Calls", trust: "Trust" };
const DARK_SYSTEM = matchMedia("(prefers-color-scheme: dark)");

/** @type {Explorer | null} */
let explorer = null;
/** @type {Model | null} */
let shownModel = null;
let redrawStore = () => {};

/** @param {Data} data */
function showData(data) {
  const { collection, exit_status, filter } = data.summary;
  const target = collection?.target ?? "An unknown target";
  document.title = `${target} · safeprof`;
  byId("target").textContent = byId("target").title = target;
  const facts = [
    seconds(data.duration_s),
    exit_status !== null && `exit status ${exit_status}`,
    collection?.unix_time_s && new Date(1000 * collection.unix_time_s).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
    collection && `Linux ${collection.kernel}, ${collection.architecture}, ${count(collection.cpus)} CPUs`,
    filter && `only samples ${filter.description}`,
  ];
  byId("facts").textContent = facts.filter(Boolean).join(" · ");
  fill(byId("headline"), headline(data.summary));
  shownModel = new Model(data);
  showTab(shownModel);
}

/** @param {Model} model */
function showTab(model) {
  const { data } = model;
  /** @type {(keyof typeof TABS)[]} */
  const tabs = [...data.series.map(({ analysis }) => analysis), "trust"];
  const current = tabs.find((tab) => tab === stored("tab")) ?? tabs[0];
  const buttons = tabs.map((tab) => {
    const choose = () => {
      store({ tab });
      showTab(model);
    };
    const element = button(TABS[tab], choose, { "aria-current": String(tab === current) });
    if (tab === "trust" && problemCount(data.summary) > 0) element.append(el("b", {}, count(problemCount(data.summary))));
    return element;
  });
  refill(byId("tabs"), ...buttons);

  const series = data.series.find(({ analysis, steps }) => analysis === current && steps.length > 0);
  byId("explorer").hidden = !series;
  byId("no-samples").hidden = Boolean(series) || current === "trust" || current === "calls";
  refill(byId("findings"), ...(current === "trust" ? trustCards(data) : findings(data, current)));
  if (series && explorer) explorer.show(model, series);
  else if (series) explorer = new Explorer(model, series);
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  byId("theme").textContent = isDark ? "Light" : "Dark";
  redraw();
}

function redraw() {
  explorer?.redraw();
  redrawStore();
}

setTheme(DARK_SYSTEM.matches);
DARK_SYSTEM.addEventListener("change", () => setTheme(DARK_SYSTEM.matches));
byId("theme").addEventListener("click", () => setTheme(document.documentElement.dataset.theme !== "dark"));
addEventListener("resize", redraw);
addEventListener("popstate", () => shownModel && showTab(shownModel));
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  byId("search").focus();
});

const embedded = document.getElementById("data");
if (embedded) showData(JSON.parse(embedded.textContent ?? ""));
else if (document.getElementById("is-store")) redrawStore = await browse(showData);
else follow(showData);
