// What the tests of the page share: one browser, and ways to use a page and to look at it.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch, open } from "./browser.js";

/** @typedef {import("playwright-core").Page} Page */

const browser = await launch();
after(() => browser.close());

/** @param {string} name @param {string} place @param {(page: Page) => Promise<void>} act */
export function check(name, place, act) {
  test(name, async () => {
    const { page, troubles } = await open(browser, place);
    await act(page);
    assert.deepEqual(troubles, []);
    await page.close();
  });
}

/** @param {Page} page @param {string} table */
export async function rows(page, table) {
  const texts = await page.locator(`${table} tbody tr`).allInnerTexts();
  return texts.map((text) => text.trim().replace(/\s+/g, " "));
}

/** @param {Page} page @param {string[]} keys */
export async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
  return page.textContent("#flame-status");
}

/** @param {Page} page @param {string} selector */
export async function boxOf(page, selector) {
  const box = await page.locator(selector).boundingBox();
  assert(box);
  return box;
}

/** Types over what a field has. @param {Page} page @param {string} field @param {string} text */
export async function enter(page, field, text) {
  await page.focus(field);
  await press(page, "Control+a", ...text, "Enter");
}
