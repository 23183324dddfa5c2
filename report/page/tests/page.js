// Uses the page as a reader would. tests/local/reports/page.rs makes the files, and runs this among them.

import assert from "node:assert/strict";
import { boxOf, check, enter, press, rows } from "./checks.js";

check("functions sort, and show their callers, callees and lines", "example.html", async (page) => {
  assert.equal((await rows(page, "#functions"))[0], "1.50 s 37.5% 2.00 s 50.0% walk app 75 ±62.5");
  assert.deepEqual(await rows(page, "#callers"), ["2.00 s 100.0% main"]);
  assert.deepEqual(await rows(page, "#callees"), ["500 ms 25.0% lookup"]);
  assert.deepEqual(await rows(page, "#lines"), ["1.50 s 75.0% 1.50 s 75.0% 42 app.c", "500 ms 25.0% 0 0.0% 41 app.c"]);
  await page.click("#callees td button");
  assert.deepEqual(await rows(page, "#callers"), ["500 ms 55.6% walk", "400 ms 44.4% main"]);

  await page.click("#functions th >> text=Total");
  assert.equal((await rows(page, "#functions"))[0], "0 0.0% 4.00 s 100.0% main app 0 ±0.5");
  await page.click("#functions th >> text=Function");
  assert.match((await rows(page, "#functions"))[0], / hash /);
  await press(page, "Enter");
  assert.match((await rows(page, "#functions"))[0], / zip::deflate/);
  await press(page, "Tab", "Tab", "Tab", "Tab", "ArrowDown", "Enter");
  assert.equal(await page.textContent("#function h2"), "walk");
});

check("the flame graph zooms by mouse and by keyboard, and turns over", "example.html", async (page) => {
  const { x, y, width } = await boxOf(page, "#flame-canvas");
  await page.mouse.click(x + 0.9 * width, y + 28);
  assert.equal(await press(page), "25.0% · 1.00 s · gzip");
  await page.mouse.move(x + 0.1 * width, y + 66);
  assert.equal(await press(page), "25.0% · 1.00 s · zip::deflate(int) in libz.so.1");

  assert.equal(await press(page, "Escape"), "100.0% · 4.00 s · all");
  assert.equal(await press(page, "ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight"), "15.0% · 600 ms · parse in app");
  assert.equal(await press(page, "Enter", "ArrowLeft"), "15.0% · 600 ms · parse in app");
  assert.equal(await page.textContent("#function h2"), "parse");

  await page.click("#bottom-up");
  await page.focus("#flame");
  assert.equal(await press(page, "ArrowDown"), "37.5% · 1.50 s · walk in app");
  assert.equal(await press(page, "ArrowRight", "ArrowDown", "ArrowDown"), "25.0% · 1.00 s · gzip");
});

check("a search counts, colours and lists what matches", "example.html", async (page) => {
  const picture = () => page.locator("#flame-canvas").evaluate((canvas) => canvas.toDataURL());
  const before = await picture();
  await page.keyboard.type("/LOOK");
  assert.equal(await page.textContent("#found"), "22.5% match");
  assert.deepEqual(await rows(page, "#functions"), ["500 ms 12.5% 900 ms 22.5% lookup app 25 ±28.5"]);
  assert.notEqual(await picture(), before);
});

check("the timeline selects a range and threads", "example.html", async (page) => {
  const { x, y, width } = await boxOf(page, "#tracks");
  await page.mouse.move(x + 0.6 * width, y + 5);
  await page.mouse.down();
  await page.mouse.move(x + 0.2 * width, y + 5);
  await page.mouse.up();
  assert.equal(await page.textContent("#selected"), "CPU time: 2.00 s in 100 samples");
  await enter(page, "#to", "4");
  assert.equal(await page.textContent("#selected"), "CPU time: 3.00 s in 1,100 samples");
  await page.click("#whole-run");
  await page.click("#lanes >> text=app 103");
  assert.equal(await page.textContent("#selected"), "CPU time: 1.00 s in 1,000 samples");
});

check("each analysis has its view, and the trust panel tells the rest", "example.html", async (page) => {
  const views = {
    Waits: ["Time off the CPU: 250 ms", "Locks250 ms"],
    "I/O": ["Disk vda", "Busy25.0%", "5.00 MiB", "2.00 µs7"],
    Memory: ["Memory faulted in: 8.00 KiB", "app 103 at most 3.00 MiB", "hash ← lookup ← main"],
    Pipeline: ["IPC2.50"],
    Calls: ["4,321", "a lower bound"],
    Trust: ["at most 0.8%", "budget 5%", "at most 1,000", "gzip (pid 104) died of SIGSEGV at 3.50 s", "warning[samples-lost]"],
  };
  for (const [tab, parts] of Object.entries(views)) {
    await page.press(`#tabs >> text=${tab}`, "Enter");
    const text = await page.textContent("main");
    for (const part of parts) assert(text?.includes(part), `no ${part} in ${text}`);
  }
  const [plot, gap] = [await boxOf(page, ".plot >> nth=0"), await boxOf(page, ".plot .gap >> nth=0")];
  assert.deepEqual([gap.x - plot.x, gap.width].map((length) => (length / plot.width).toFixed(2)), ["0.50", "0.25"]);
});

check("the theme follows the system and the button", "example.html", async (page) => {
  const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
  assert.equal(await background(), "rgb(16, 19, 24)");
  await page.press("#theme", "Enter");
  assert.equal(await background(), "rgb(244, 245, 247)");
});

for (const file of ["hostile.html", "hostile.svg", "diff.html", "diff.svg"]) {
  check(`names stay text in ${file}`, file, async (page) => {
    const text = await page.evaluate(() => (document.querySelector("main") ?? document.documentElement).textContent);
    assert(text?.includes(String.raw`</script><!--<img src=x onerror=alert(1)>]]>"'&amp;\u{1b}[2J\n\u{202e}`), text ?? "");
    assert.equal(await page.locator("img, parsererror").count(), 0);
  });
}

check("a recording without samples says so", "empty.html", async (page) => {
  assert.match(await page.innerText("main"), /^This analysis has no stacks/);
  await page.click("#tabs >> text=Trust");
  assert.match(await page.innerText("#details"), /recording-incomplete/);
});

check("a tooltip at the pointer has the name, the share, the file and the line", "example.html", async (page) => {
  const { x, y, width } = await boxOf(page, "#flame-canvas");
  await page.mouse.move(x + 0.1 * width, y + 66);
  const tip = await boxOf(page, "#tooltip");
  assert.match(await page.innerText("#tooltip"), /^walk\s+50\.0% · 2\.00 s\s+\/src\/app\.c:40\s+app$/);
  assert(Math.abs(tip.x - x - 0.1 * width) < 30 && Math.abs(tip.y - y - 66) < 30);
});

check("a search takes patterns, and one sample is no plural", "example.html", async (page) => {
  await page.fill("#search", "l*k?p");
  assert.equal(await page.textContent("#found"), "22.5% match");
  await page.click("#tabs >> text=Waits");
  assert.match(await page.innerText("#selected"), / in 1 sample$/);
});

check("the report opens with its findings", "example.html", async (page) => {
  assert.match(await page.innerText("#findings li >> nth=0"), /^gzip \(pid 104\) died of SIGSEGV .* safeprof report/);
});

check("waits open on those that delay work, among 2,000 threads", "crowd.html", async (page) => {
  await page.click("#tabs >> text=Waits");
  assert.deepEqual(await rows(page, "#lead"), ["300 ms pthread_mutex_lock ← commit ← main [lock]"]);
  assert.match(await page.innerText("#selected"), /: 300 ms /);
  await page.click("#filters >> text=idle waits");
  assert.match(await page.innerText("#lanes"), /^All threads \(2,001, 200 listed\)/);
  await page.fill("#thread-search", "2999");
  await page.click("#lanes >> text=2999");
  assert.match(await page.innerText("#selected"), /: 900 ms in 1 sample$/);
});

check("a comparison says what it compares, and sorts, searches and zooms", "shares.html", async (page) => {
  assert.match(await page.innerText("#compared"), /^old\s+safeprof\.data, [^]*new\s+slower\.data, /);
  assert.equal(await page.innerText("#target"), "CPU time, as a share of each recording");
  assert.doesNotMatch(await page.innerText("body"), /faster|slower(?!\.data)/i);
  assert.match((await rows(page, "#functions"))[0], / parse app /);
  await page.click("#functions th >> text=Function");
  assert.match((await rows(page, "#functions"))[0], / hash /);
  await page.fill("#search", "par*");
  assert.equal((await rows(page, "#functions")).length, 1);
  await page.focus("#flame");
  await press(page, "ArrowDown", "Enter");
  assert.match(await page.innerText("#filters"), /Zoomed to main/);
});

check("a function has its source and its instructions", "listing.html", async (page) => {
  assert((await rows(page, "#listing")).some((row) => /% 13 BURN.*The hot line/.test(row)));
  await page.click("#listing >> text=Instructions");
  await page.reload();
  assert((await rows(page, "#listing")).some((row) => / j\w+ L\d ↑$/.test(row)));
});
