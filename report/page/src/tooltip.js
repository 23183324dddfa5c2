// The tooltip, which stays beside the pointer and inside the window.

import { byId, el, fill } from "./dom.js";

const TOOLTIP_GAP = 14;

/** @param {number} x @param {number} y @param {string[]} lines The first is the heading. */
export function showTooltip(x, y, lines) {
  const tooltip = byId("tooltip");
  fill(tooltip, ...lines.map((line) => el("p", {}, line)));
  tooltip.hidden = false;
  const { clientWidth, clientHeight } = document.documentElement;
  const { width, height } = tooltip.getBoundingClientRect();
  const top = y + TOOLTIP_GAP + height > clientHeight ? y - TOOLTIP_GAP - height : y + TOOLTIP_GAP;
  tooltip.style.translate = `${Math.max(0, Math.min(x + TOOLTIP_GAP, clientWidth - width))}px ${Math.max(0, top)}px`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}
