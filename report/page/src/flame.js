// The flame graph. Only the visible rows are drawn, and only frames above a minimum width.

import { brushFor, byId, themed } from "./dom.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
/** @import { Frame } from "./trees.js" */

/** @typedef {{frame: Frame, x: number, width: number}} Box */

const FRAME_HEIGHT = 19;
const MIN_FRAME_WIDTH = 0.75;
const HUES = [30, 92, 180, 54, 6, 270, 145, 330];
const KERNEL_HUE = 212;

/** @param {string} text */
function hashOf(text) {
  let hash = 0;
  for (let at = 0; at < text.length; at++) hash = (Math.imul(hash, 31) + text.charCodeAt(at)) >>> 0;
  return hash;
}

/**
 * What the graph asks of the view that it is part of.
 * @typedef {object} FlameOwner
 * @property {(frame: Frame) => string} describe One line, for the status and for screen readers.
 * @property {(frame: Frame) => string[]} detail The lines of the tooltip.
 * @property {(frame: Frame) => string | null} colour Null for the colour of its module.
 * @property {(frame: Frame) => void} zoom
 */

/** The interactive flame graph, drawn on a canvas. */
export class Flame {
  /** @param {FlameOwner} owner @param {Frame} root */
  constructor(owner, root) {
    this.owner = owner;
    this.viewport = byId("flame");
    this.canvas = /** @type {HTMLCanvasElement} */ (byId("flame-canvas"));
    this.root = this.zoomed = this.cursor = root;
    /** The last move of the pointer, while it is over the graph. @type {PointerEvent | null} */
    this.pointer = null;
    /** Whether each function matches the search; null without a search. @type {boolean[] | null} */
    this.matches = null;
    /** @type {Box[][]} */
    this.rows = [];
    /** @type {Map<string, number>} */
    this.hues = new Map();

    this.viewport.addEventListener("scroll", () => this.draw());
    this.viewport.addEventListener("keydown", (event) => this.press(event));
    this.viewport.addEventListener("blur", hideTooltip);
    this.canvas.addEventListener("pointermove", (event) => this.hover(event));
    this.canvas.addEventListener("pointerleave", () => this.hover(null));
    this.canvas.addEventListener("click", (event) => owner.zoom(this.frameAt(event) ?? this.zoomed));
  }

  /** The cursor stays on its frame, unless the zoom has changed. @param {Frame} root @param {string[]} zoomKeys */
  show(root, zoomKeys) {
    const [zoomedKeys, cursorKeys] = [this.zoomed.keys, this.cursor.keys];
    this.root = root;
    this.zoomed = root.descend(zoomKeys);
    const hasZoomed = String(zoomedKeys) !== String(this.zoomed.keys);
    this.cursor = hasZoomed ? this.zoomed : root.descend(cursorKeys);
    if (hasZoomed) this.hover(null);
    this.layOut();
    if (this.pointer) this.hover(this.pointer);
  }

  layOut() {
    const width = this.canvas.clientWidth;
    const scale = width / this.zoomed.total;
    this.rows = [this.root, ...this.zoomed.path].map((frame) => [{ frame, x: 0, width }]);
    for (let row = this.rows[this.rows.length - 1]; row.length > 0; this.rows.push(row)) {
      row = row.flatMap(({ frame, x }) => {
        const shown = frame.children.filter(({ total }) => total * scale >= MIN_FRAME_WIDTH);
        return shown.map((child) => {
          const box = { frame: child, x, width: child.total * scale };
          x += box.width;
          return box;
        });
      });
    }
    byId("flame-rows").style.height = `${this.rows.length * FRAME_HEIGHT}px`;
    // A disabled button would lose the focus.
    byId("zoom-out").ariaDisabled = String(this.zoomed === this.root);
    if (!this.boxOf(this.cursor)) this.cursor = this.zoomed;
    this.tell();
    this.draw();
  }

  /** @param {Frame} frame */
  point(frame) {
    if (frame === this.cursor) return;
    this.cursor = frame;
    this.tell();
    this.draw();
  }

  /** @param {PointerEvent | null} event */
  hover(event) {
    const frame = event && this.frameAt(event);
    this.pointer = event;
    if (!event || !frame) return hideTooltip();
    this.point(frame);
    showTooltip(event.clientX, event.clientY, this.owner.detail(frame));
  }

  /** @param {Frame} wanted */
  boxOf(wanted) {
    return this.rows[wanted.depth]?.find(({ frame }) => frame === wanted);
  }

  tell() {
    byId("flame-status").textContent = this.owner.describe(this.cursor);
  }

  /** @param {MouseEvent} event */
  frameAt({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    const row = this.rows[Math.floor((clientY - top + this.viewport.scrollTop) / FRAME_HEIGHT)];
    return row?.find(({ x, width }) => x <= clientX - left && clientX - left < x + width)?.frame;
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { cursor, rows } = this;
    const at = rows[cursor.depth].findIndex(({ frame }) => frame === cursor);
    const moves = {
      ArrowUp: cursor.parent,
      ArrowDown: rows[cursor.depth + 1]?.find(({ frame }) => frame.parent === cursor)?.frame,
      ArrowLeft: rows[cursor.depth][at - 1]?.frame,
      ArrowRight: rows[cursor.depth][at + 1]?.frame,
    };
    const zoom = { Enter: cursor, Backspace: this.zoomed.parent, Escape: this.root }[event.key];
    if (zoom) this.owner.zoom(zoom);
    else if (event.key in moves) this.point(moves[/** @type {keyof typeof moves} */ (event.key)] ?? cursor);
    else return;
    event.preventDefault();
    const top = this.cursor.depth * FRAME_HEIGHT;
    const { scrollTop, clientHeight } = this.viewport;
    this.viewport.scrollTop = Math.min(top, Math.max(scrollTop, top + FRAME_HEIGHT - clientHeight));
    const corner = this.canvas.getBoundingClientRect();
    this.pointer = null;
    showTooltip(corner.left + (this.boxOf(this.cursor)?.x ?? 0), corner.top + top - this.viewport.scrollTop + FRAME_HEIGHT / 2, this.owner.detail(this.cursor));
  }

  draw() {
    const { scrollTop, clientHeight } = this.viewport;
    const brush = brushFor(this.canvas, clientHeight);
    const [ink, muted, quiet, found] = ["--ink", "--muted", "--frame-quiet", "--frame-found"].map(themed);
    const [saturation, lightness] = ["--frame-saturation", "--frame-lightness"].map((name) => parseFloat(themed(name)));
    brush.font = `11.5px ${themed("--monospace")}`;
    const characterWidth = brush.measureText("m").width;
    const first = Math.floor(scrollTop / FRAME_HEIGHT);
    for (const { frame, x, width } of this.rows.slice(first, first + clientHeight / FRAME_HEIGHT + 2).flat()) {
      const y = frame.depth * FRAME_HEIGHT - scrollTop;
      const func = frame.parent && frame.model.data.functions[frame.func];
      const hue = func && this.hue(func);
      const isFound = this.matches?.[frame.func];
      if (!func || hue === null || this.matches) brush.fillStyle = isFound ? found : quiet;
      else brush.fillStyle = this.owner.colour(frame) ?? `hsl(${hue} ${saturation}% ${lightness + (hashOf(func.name) % 9) - 4}%)`;
      brush.globalAlpha = frame.depth < this.zoomed.depth ? 0.55 : 1;
      brush.fillRect(x, y, width > 3 ? width - 1 : width, FRAME_HEIGHT - 1);
      brush.globalAlpha = 1;

      const [name, room] = [func?.name ?? "all", Math.floor((width - 8) / characterWidth)];
      brush.fillStyle = this.matches && !isFound ? muted : ink;
      if (room >= 3) brush.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, x + 4, y + 13, width - 6);
      brush.strokeStyle = ink;
      if (frame === this.cursor && func) brush.strokeRect(x + 0.5, y + 0.5, Math.max(width - 2, 1), FRAME_HEIGHT - 2);
    }
  }

  /** A function's hue. Modules get theirs in the order in which they are first drawn. @param {Func} func */
  hue({ kind, module }) {
    if (kind !== "user") return kind === "kernel" ? KERNEL_HUE : null;
    if (!this.hues.has(module)) this.hues.set(module, HUES[this.hues.size % HUES.length]);
    return this.hues.get(module) ?? null;
  }
}
