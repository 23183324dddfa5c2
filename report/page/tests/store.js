// Uses the page of a store as an admin would. tests/local/agent/queries.rs makes the store, which
// runs from 02:50 to 03:22, and has a spike at 03:00 and no data from 03:05 to 03:20.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { launch, open } from "./browser.js";

/** @typedef {import("playwright-core").Page} Page */

const browser = await launch();
const [url, options] = [readFileSync("url", "utf8"), { timezoneId: "UTC" }];
after(() => browser.close());

/** @param {Page} page @param {number} from @param {number} to Minutes since 02:50. */
async function drag(page, from, to) {
  const box = await page.locator("#store-tracks").boundingBox();
  assert(box);
  await page.mouse.move(box.x + (box.width * from) / 32, box.y + 10);
  await page.mouse.down();
  await page.mouse.move(box.x + (box.width * to) / 32, box.y + 10);
  await page.mouse.up();
}

/** @param {Page} page @param {string} name */
function waitForHottest(page, name) {
  return page.waitForSelector(`#functions tbody tr:first-child:has-text("${name}")`);
}

test("dragging over the spike shows its functions, and the URL keeps the state", async () => {
  const { page, troubles } = await open(browser, url, options);
  await waitForHottest(page, "query");
  assert.deepEqual(await page.locator("#store-lanes span").allTextContents(), ["All services", "db", "web"]);
  await drag(page, 10.1, 10.9);
  await waitForHottest(page, "vacuum");
  await page.click("#store-lanes >> text=web");
  await waitForHottest(page, "render");
  await page.goBack();
  await waitForHottest(page, "vacuum");

  await page.focus("#flame");
  for (const key of ["ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await page.fill("#search", "vac");
  const look = (/** @type {Page} */ page) => Promise.all([page.inputValue("#since"), page.inputValue("#search"), page.textContent("#flame-status")]);
  const before = await look(page);
  assert.match(before.join(" "), /^2026-03-01T03:00:0\d vac .* main/);
  const colleague = await open(browser, page.url(), options);
  await waitForHottest(colleague.page, "vacuum");
  assert.deepEqual(await look(colleague.page), before);

  await page.click("#tabs >> text=Trust");
  await page.reload();
  await page.waitForSelector('#tabs [aria-current="true"]:has-text("Trust")');
  await page.goBack();
  await page.waitForSelector('#tabs [aria-current="true"]:has-text("CPU")');
  assert.deepEqual([...troubles, ...colleague.troubles], []);
});

test("the spike is compared with another range", async () => {
  const { page } = await open(browser, url, options);
  await waitForHottest(page, "query");
  await page.fill("#since", "2026-03-01T03:00");
  await page.fill("#until", "2026-03-01T03:01");
  await page.keyboard.press("Enter");
  await waitForHottest(page, "vacuum");
  await page.click("#compare");
  await drag(page, 1, 8);
  await page.click("#comparison");
  assert.match((await page.textContent("#functions tbody tr")) ?? "", /vacuum.*slower/);
  assert.match(await page.innerText("#compared"), /^old\s+\S+ --since \S+ --until [^]*new\s+\S+ --since \S+ --until /);
  await page.goBack();
  await page.waitForSelector("#comparison:visible");
});

test("a range without data says why", async () => {
  const { page } = await open(browser, url, options);
  await waitForHottest(page, "query");
  await drag(page, 18, 25);
  assert.match(await page.locator("#no-data:visible").innerText(), /no agent was recording from 2026-03-01 03:05:00 to 03:20:00/);
  assert(await page.isHidden("#flame"));
});
