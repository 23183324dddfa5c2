// Checks that the page keeps the reader's place. It runs among the same files as page.js.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, readFileSync } from "node:fs";
import { boxOf, check, enter, press, rows } from "./checks.js";

/** @typedef {import("playwright-core").Page} Page */

/** @param {Page} page */
function filters(page) {
  return page.locator("#filters .chip").allTextContents();
}

/** Holds the lock that a collector has on its recording. @param {string} file */
async function collectorOf(file) {
  const holder = spawn("flock", ["--no-fork", file, "sh", "-c", "echo; exec cat"]);
  await once(holder.stdout, "data");
  holder.unref();
  return holder;
}

check("reload, Back and a copied link keep the zoom, the search, the range and the tab", "example.html", async (page) => {
  await enter(page, "#from", "1");
  await page.fill("#search", "walk");
  await page.focus("#flame");
  const zoomed = await press(page, "ArrowDown", "Enter");
  assert.equal(await page.evaluate(() => document.activeElement?.id), "flame");
  const all = ["1.00 to 4.00 s", "Zoomed to app", "Search walk"];
  await page.click("#tabs >> text=Trust");
  assert.deepEqual(await filters(page), all);

  const link = await page.evaluate(() => location.href);
  await page.evaluate(() => history.back());
  await page.waitForSelector('#tabs [aria-current="true"]:has-text("CPU")');
  await page.reload();
  assert.deepEqual([await press(page), await page.inputValue("#search"), await filters(page)], [zoomed, "walk", all]);
  await page.goto("about:blank");
  await page.goto(link);
  assert.match(await page.innerText('#tabs [aria-current="true"]'), /^Trust/);
  await page.click("#filters >> text=Search walk");
  assert.deepEqual(await filters(page), all.slice(0, 2));
  await page.click("#filters >> text=Clear all");
  assert.equal(await page.innerText("#filters"), "No filters");
});

check("a range can be typed beyond the one that is selected", "example.html#time=0.5-1", async (page) => {
  await enter(page, "#from", "2");
  await enter(page, "#to", "3");
  assert.deepEqual(await filters(page), ["2.00 to 3.00 s"]);
});

const [growing, dying] = [await collectorOf("growing"), await collectorOf("dying")];

check("a live update changes only the data", readFileSync("growing.url", "utf8"), async (page) => {
  await page.waitForSelector("#live >> text=Live");
  await page.click("#functions th >> text=Function");
  await page.focus("#flame");
  assert.equal(await press(page, "ArrowDown", "Enter"), "75.0% · 3.00 s · app");
  await page.click("#search");
  await page.keyboard.type("ae");
  await press(page, "ArrowLeft");

  appendFileSync("growing", readFileSync("rest"));
  growing.stdin.end();
  await page.waitForSelector("#live >> text=Finished: the command exited with status 0");
  await page.keyboard.type("t");
  assert.deepEqual([await page.inputValue("#search"), await press(page)], ["ate", "80.0% · 4.00 s · app"]);
  assert.deepEqual((await rows(page, "#functions")).map((row) => row.split(" ")[6]), ["late", "zip::deflate(int)"]);
});

check("a click across an update counts, and a dead collector is not live", readFileSync("dying.url", "utf8"), async (page) => {
  await page.waitForSelector("#live >> text=Live");
  const { x, y } = await boxOf(page, "#tabs >> text=Trust");
  await page.mouse.move(x + 5, y + 5);
  await page.mouse.down();
  appendFileSync("dying", readFileSync("rest").subarray(0, -1));
  dying.stdin.end();
  await page.waitForSelector("#live >> text=the collector died");
  await page.mouse.up();
  await page.waitForSelector('#tabs [aria-current="true"]:has-text("Trust")');
});
