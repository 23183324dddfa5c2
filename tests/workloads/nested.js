// nested.js WORKLOAD [SECONDS]: JavaScript workloads with known answers.
/* global Buffer, process, require */

const fs = require("node:fs");
const vm = require("node:vm");
const zlib = require("node:zlib");

const DATA = Buffer.alloc(1 << 18);
const state = { sink: 1 };

/** The process's CPU time in milliseconds. */
function now() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
}

/** @param {number} end */
function burn(end) {
  let value = state.sink;
  while (now() < end) {
    for (let step = 0; step < 1e5; step++) value = (Math.imul(value, 31) + step) | 0;
  }
  state.sink = value;
}

/** @param {number} end */
function sixty(end) {
  burn(end);
}

/** @param {number} end */
function thirty(end) {
  burn(end);
}

/** @param {number} end */
function tén(end) {
  while (now() < end) zlib.deflateSync(DATA);
}

function middle() {
  const start = now();
  sixty(start + 60); // The line that tests look for.
  thirty(start + 90);
  tén(start + 100);
}

/** @param {number} seconds */
function outer(seconds) {
  while (now() < 1000 * seconds && !fs.existsSync("stop")) middle();
}

/**
 * Nearly all of its time is in prologues and epilogues.
 * @param {number} number
 * @returns {number}
 */
function fibonacci(number) {
  return number < 2 ? number : fibonacci(number - 1) + fibonacci(number - 2);
}

function calls() {
  while (now() < 1500) state.sink = fibonacci(24);
}

/** @param {number} value */
function scramble(value) {
  return Math.sqrt(Math.sqrt(Math.sqrt(value + 2) + 3) / (value + 5)); // The hot line.
}

/** @param {number} value */
function stir(value) {
  return scramble(value) + 1;
}

function mix() {
  for (let value = 1.5; now() < 1500; state.sink = value) {
    for (let step = 0; step < 1e5; step++) value = stir(value);
  }
}

function nap() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500);
}

function hoard() {
  return Array.from({ length: 200 }, () => Buffer.alloc(1 << 20, 1));
}

function grow() {
  const kept = hoard();
  burn(now() + 300);
  return kept;
}

/** @param {string} name */
function runMade(name) {
  const work = "for (let step = 0; step < 1e4; step++) value = (value * 31 + step) | 0;";
  const made = vm.runInThisContext(`(function ${name}(value) { ${work} return value; }) // ${now()}`);
  for (const end = now() + 30; now() < end; ) state.sink = made(state.sink);
}

function runB() {
  runMade("madeB");
}

function runC() {
  runMade("madeC");
}

/** Each function is freed before the next is made, and with --stress-compaction all code moves. */
function generate() {
  for (let round = 0; round < 20; round++) {
    for (const run of [runB, runC]) {
      run();
      globalThis.gc?.();
    }
  }
}

/** @type {Record<string, (seconds: number) => unknown>} */
const WORKLOADS = { split: outer, calls, mix, nap, grow, generate };
WORKLOADS[process.argv[2]](Number(process.argv[3]));
