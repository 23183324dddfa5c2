// The page's entry point, which finds its data and sets up the theme.

import { ComparisonView } from "./comparison.js";
import { byId } from "./dom.js";
import { follow } from "./live.js";
import { browse } from "./past.js";
import { Report } from "./report.js";
import { onChange } from "./state.js";

const DARK_SYSTEM = matchMedia("(prefers-color-scheme: dark)");
const IS_STORE = Boolean(document.getElementById("is-store"));

/** @type {Report | ComparisonView | null} */
let view = null;
let redrawStore = () => {};

/** @param {Data | ComparisonData} data */
function showData(data) {
  if ("comparison" in data) view = new ComparisonView(data);
  else if (view instanceof Report) view.update(data, !IS_STORE);
  else view = new Report(data);
  view.show();
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  byId("theme").textContent = isDark ? "Light" : "Dark";
  redraw();
}

function redraw() {
  view?.redraw();
  redrawStore();
}

setTheme(DARK_SYSTEM.matches);
DARK_SYSTEM.addEventListener("change", () => setTheme(DARK_SYSTEM.matches));
byId("theme").addEventListener("click", () => setTheme(document.documentElement.dataset.theme !== "dark"));
addEventListener("resize", redraw);
onChange(() => view?.show());
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  byId("search").focus();
});

const embedded = document.getElementById("data");
if (embedded) showData(JSON.parse(embedded.textContent ?? ""));
else if (IS_STORE) redrawStore = await browse(showData);
else follow(showData);
