// Helpers that build DOM elements. Strings only ever become text nodes, so no name can become
// markup. Elements that may be refilled get their handlers as properties, which can be copied.

/** @typedef {Node | string | null | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  fill(element, ...children);
  return element;
}

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.filter((child) => child !== null && child !== false));
}

/**
 * Like `fill`, but changes only what differs. So scrolling and selected text survive an update, and
 * the focus stays on the control with the same `data-key`.
 * @param {Element} parent @param {Child[]} children
 */
export function refill(parent, ...children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const key = focused?.getAttribute("data-key");
  patch(parent, [...el("div", {}, ...children).childNodes]);
  if (!key || (focused?.isConnected && focused.getAttribute("data-key") === key)) return;
  const again = parent.querySelector(`[data-key="${CSS.escape(key)}"]`) ?? (focused?.isConnected ? null : parent.querySelector("button"));
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/** @param {Element} parent @param {ChildNode[]} wanted */
function patch(parent, wanted) {
  const present = [...parent.childNodes];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, at) => {
    const old = present[at];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element) update(/** @type {HTMLElement} */ (old), /** @type {HTMLElement} */ (node));
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
}

/** @param {HTMLElement} old @param {HTMLElement} wanted */
function update(old, wanted) {
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    // The content security policy forbids the attribute, but not the property.
    if (name === "style") old.style.cssText = wanted.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const { onclick, onkeydown, onpointermove, onpointerleave } = wanted;
  Object.assign(old, { onclick, onkeydown, onpointermove, onpointerleave });
  patch(old, [...wanted.childNodes]);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/** @param {string} label @param {(event: Event) => void} act @param {Record<string, string>} attributes */
export function button(label, act, attributes = {}) {
  const element = el("button", { type: "button", "data-key": label, ...attributes }, label);
  element.onclick = act;
  return element;
}

/** @param {string} heading @param {Child[]} children */
export function card(heading, ...children) {
  return el("section", { class: "card" }, el("h2", {}, heading), ...children);
}

/** @param {[label: string, value: string, isWorrying?: boolean][]} figures */
export function tiles(figures) {
  const all = figures.map(([label, value, isWorrying]) =>
    el("div", isWorrying ? { class: "worrying" } : {}, el("dt", {}, label), el("dd", {}, value)),
  );
  return el("dl", { class: "tiles" }, ...all);
}

/** Positions an element over a fraction of its parent's width. @param {HTMLElement} element @param {number} from @param {number} to */
export function spread(element, from, to) {
  element.style.left = `${100 * from}%`;
  element.style.width = `${100 * (to - from)}%`;
  return element;
}

/** The value of a CSS variable in the current theme. @param {string} name */
export function themed(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(name);
}

/** Clears a canvas, and returns a context that draws in CSS pixels. @param {HTMLCanvasElement} canvas @param {number} height */
export function brushFor(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const brush = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  brush.scale(devicePixelRatio, devicePixelRatio);
  return brush;
}
