// Shows a comparison of two profiles, with the flame graph and the tables of a report.

import { Changes } from "./change.js";
import { byId, el, fill } from "./dom.js";
import { Explorer } from "./explorer.js";
import { showFilters } from "./filters.js";
import { Model } from "./model.js";

/** The page of a comparison. */
export class ComparisonView {
  /** @param {ComparisonData} data */
  constructor(data) {
    const [{ comparison }, model] = [data, new Model(data)];
    const changes = new Changes(model, comparison);
    // Widths are the old plus the new, so that what has vanished shows too.
    const weights = model.sumUp(changes.byStep[0].own.map((old, step) => old + changes.byStep[1].own[step]));
    this.scene = { model, weights, sums: model.byFunction(weights), format: String, unsampled: 0, hasMargins: false, changes, annotations: [] };
    this.explorer = new Explorer(this.scene);

    const [more, less] = comparison.verdicts;
    byId("target").textContent = comparison.title;
    byId("facts").textContent = `Red is ${more}, blue is ${less}, and grey is within noise. A frame's width is its old plus its new amount.`;
    const facts = comparison.facts.flatMap(([label, text]) => [el("dt", {}, label), el("dd", {}, text)]);
    fill(byId("lead"), el("dl", { id: "compared", class: "card" }, ...facts));
    byId("explorer").hidden = false;
    byId("timeline-card").hidden = true;
  }

  show() {
    showFilters([], null);
    this.explorer.show(this.scene);
  }

  redraw() {
    this.explorer.flame.layOut();
  }
}
