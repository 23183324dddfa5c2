// Opens a page in the browser that SAFEPROF_BROWSER names, which is chromium or firefox-esr.

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium, firefox } from "playwright-core";

export function launch() {
  const name = process.env.SAFEPROF_BROWSER ?? "chromium";
  const executablePath = execFileSync("sh", ["-c", 'command -v "$0"', name], { encoding: "utf8" }).trim();
  if (!name.includes("firefox")) return chromium.launch({ executablePath, args: ["--disable-gpu"] });
  // With this channel Playwright drives an ordinary Firefox. From 1.65 on it needs one newer than Debian's.
  return firefox.launch({ executablePath, channel: "moz-firefox", firefoxUserPrefs: { "ui.systemUsesDarkTheme": 1 } });
}

/**
 * `troubles` gathers errors, dialogs, and requests for anything but the page itself.
 * @param {import("playwright-core").Browser} browser
 * @param {string} place A path or a URL.
 * @param {import("playwright-core").BrowserContextOptions} options
 */
export async function open(browser, place, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, colorScheme: "dark", ...options });
  const address = place.includes("://") ? place : new URL(place, pathToFileURL("./")).href;
  /** @type {string[]} */
  const troubles = [];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => troubles.push(String(error.stack)));
  page.on("console", (message) => message.type() === "error" && troubles.push(message.text()));
  page.on("dialog", (dialog) => troubles.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (request) => request.url().startsWith(address.split("#")[0]) || troubles.push(request.url()));
  await page.goto(address);
  return { page, troubles };
}
