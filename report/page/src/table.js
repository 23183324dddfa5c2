// A table that sorts by any column, and renders more rows only on request.

import { button, el } from "./dom.js";
import { change, stored } from "./state.js";
import { count } from "./units.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} heading
 * @property {(row: Row) => number | string | null} value
 * @property {(value: number) => string} [format] Only numbers have one.
 * @property {number} [bar] The value that fills the cell.
 * @property {(row: Row) => void} [pick]
 * @property {(row: Row) => number | string | null} [rank] What it sorts by, if not its value.
 * @property {(row: Row) => string} [tone] A class for the cell.
 * @property {boolean} [isDefault] The table is sorted by it at first, and not by its first column.
 */

const ROWS_AT_FIRST = 100;

/** How many rows each table shows, by its name. @type {Map<string, number>} */
const rowLimits = new Map();

/**
 * The order is kept in the URL, under the table's name.
 * @template Row
 * @param {string} name @param {Column<Row>[]} columns @param {Row[]} rows @param {(row: Row) => boolean} isCurrent
 */
export function table(name, columns, rows, isCurrent = () => false) {
  const [order, limit] = [stored(`sort-${name}`) ?? "", rowLimits.get(name) ?? ROWS_AT_FIRST];
  const chosen = columns.findIndex(({ heading }) => heading === order.slice(1));
  const sortedBy = chosen >= 0 ? chosen : Math.max(0, columns.findIndex(({ isDefault }) => isDefault));
  const isDescending = chosen < 0 || order.startsWith("-");
  const { value, rank = value } = columns[sortedBy];
  const sorted = rows.map((row) => ({ row, key: rank(row) ?? -1 }));
  sorted.sort((a, b) => (a.key < b.key ? -1 : Number(a.key > b.key)) * (isDescending ? -1 : 1));

  const headings = columns.map(({ heading, format }, at) => {
    const sort = () => change({ [`sort-${name}`]: ((at === sortedBy ? !isDescending : format) ? "-" : "_") + heading }, false);
    const order = at !== sortedBy ? "none" : isDescending ? "descending" : "ascending";
    return el("th", { class: format ? "number" : "text", "aria-sort": order }, button(heading, sort, { "data-key": `${name} ${heading}` }));
  });
  const lines = sorted.slice(0, limit).map(({ row }, at) =>
    el("tr", { "aria-current": String(isCurrent(row)) }, ...columns.map((column) => cell(column, row, at === 0))),
  );
  const showMore = () => {
    rowLimits.set(name, 2 * limit);
    change({});
  };
  const body = el("tbody", {}, ...lines);
  body.onkeydown = moveBetweenRows;
  return el(
    "div",
    { class: "table" },
    rows.length === 0 ? el("p", { class: "hint" }, "None.") : el("table", {}, el("thead", {}, el("tr", {}, ...headings)), body),
    rows.length > limit && button(`Show more of the ${count(rows.length)}`, showMore, { class: "more", "data-key": `${name} more` }),
  );
}

/** @template Row @param {Column<Row>} column @param {Row} row @param {boolean} isFirst */
function cell({ value, format, bar, pick, tone }, row, isFirst) {
  const content = value(row);
  if (typeof content === "string") {
    // A table is one stop for the Tab key, and the arrows move inside it.
    const label = pick ? button(content, () => pick(row), { tabindex: isFirst ? "0" : "-1" }) : content;
    return el("td", { class: `text ${tone?.(row) ?? ""}`, title: content }, label);
  }
  const element = el("td", { class: `number ${bar ? "bar" : (tone?.(row) ?? "")}` }, content === null ? "–" : (format ?? count)(content));
  if (bar) element.style.setProperty("--share", `${(100 * (content ?? 0)) / bar}%`);
  return element;
}

/** @param {KeyboardEvent} event */
function moveBetweenRows(event) {
  const row = /** @type {Element} */ (event.target).closest("tr");
  const next = { ArrowUp: row?.previousElementSibling, ArrowDown: row?.nextElementSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector("button")?.focus();
}
