// The source lines and the instructions of the chosen function, as `safeprof annotate` lists them.

import { button, byId, el, refill } from "./dom.js";
import { change, stored } from "./state.js";
import { counted, percent } from "./units.js";
/** @import { Child } from "./dom.js" */

const DOUBTS = { unverified: "may differ from the build's", changed: "has changed, and is not shown", missing: "was not found", older: null, verified: null, unread: null };

/** @param {Annotation | undefined} annotation */
export function showListing(annotation) {
  byId("listing").hidden = !annotation;
  if (!annotation) return;
  const { label, samples, sources, lines, instructions } = annotation;
  const hasLines = lines.some(({ line }) => line > 0);
  const code = instructions?.length && (stored("listing") === "asm" || !hasLines) ? instructions : null;
  /** @param {string} text @param {string | null} listing */
  const choice = (text, listing) => button(text, () => change({ listing }), { "aria-pressed": String(Boolean(listing) === Boolean(code)) });
  const doubts = sources.filter(({ status }) => DOUBTS[status]).map(({ file, status }) => el("p", { class: "doubt" }, `${file} ${DOUBTS[status]}.`));
  const headings = ["Self", "Total", code ? "Address" : "Line"].map((heading) => el("th", { class: "number" }, heading));
  const rows = code ? code.flatMap((row, at) => instructionRows(row, code[at - 1])) : lines.flatMap(lineRows);
  refill(
    byId("listing"),
    el(
      "div",
      { class: "tools" },
      el("h2", { class: "name" }, label),
      el("span", { class: "hint" }, `Shares of its total in the whole run, from ${counted(samples, "sample")}`),
      hasLines && Boolean(instructions?.length) && el("div", { class: "either" }, choice("Source", null), choice("Instructions", "asm")),
    ),
    el("div", {}, ...doubts),
    el("div", { class: "table", tabindex: "0" }, el("table", {}, el("thead", {}, el("tr", {}, ...headings, el("th"))), el("tbody", {}, ...rows))),
  );
}

/** @param {Shares} shares @param {string} position @param {Child[]} text */
function listingRow({ self_pct, total_pct, calls }, position, ...text) {
  const cells = [self_pct, total_pct].map((value) => {
    const cell = el("td", { class: "number bar" }, value > 0 ? percent(value) : "");
    cell.style.setProperty("--share", `${value}%`);
    return cell;
  });
  const callees = calls.length > 0 && el("span", { class: "hint" }, `  → ${calls.join(", ")}`);
  return el("tr", {}, ...cells, el("td", { class: "number hint" }, position), el("td", { class: "code" }, ...text, callees));
}

/** @param {string} text */
function remarkRow(text) {
  return el("tr", {}, el("td", { colspan: "3" }), el("td", { class: "code hint" }, text));
}

/** @param {{file: string | null, line: number}} row */
function placeOf({ file, line }) {
  return `${file?.split("/").pop()}:${line}`;
}

/** @param {LineRow} row */
function lineRows(row) {
  const { depth, text } = row;
  const inlined = el("span", { class: "hint" }, `${"  ".repeat(depth)}↳ ${row.function}  ${placeOf(row)}  `);
  const main = depth > 0 ? listingRow(row, "", inlined, text?.trim() ?? "") : listingRow(row, row.line > 0 ? String(row.line) : "?", text ?? "");
  return row.follows_gap ? [remarkRow("⋮"), main] : [main];
}

/** @param {InstructionRow} row @param {InstructionRow | undefined} previous */
function instructionRows(row, previous) {
  /** @param {InstructionRow} it */
  const origin = (it) => `; ${it.inlined.map((name) => `↳ ${name}  `).join("")}${placeOf(it)}  ${it.source?.trim() ?? ""}`;
  const remarks = [
    row.within !== previous?.within ? `Machine code of ${row.within}` : row.follows_gap && "⋮",
    row.line > 0 && (!previous || row.follows_gap || origin(row) !== origin(previous)) && `      ${origin(row)}`,
  ];
  const main = listingRow(row, row.address.toString(16), (row.label ? `${row.label}:` : "").padEnd(6) + row.text);
  return [...remarks.filter((text) => text !== false).map(remarkRow), main];
}
