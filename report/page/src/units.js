// Formats numbers, durations and sizes.

const WHOLE_NUMBERS = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** @param {number} value */
export function count(value) {
  return WHOLE_NUMBERS.format(value);
}

/** @param {number} value @param {string} noun */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} value @param {[number, string][]} units Largest first. */
function scaled(value, units) {
  if (value === 0) return "0";
  const [size, name] = units.find(([size]) => value >= size) ?? units[units.length - 1];
  const number = value / size;
  return `${number < 100 ? number.toPrecision(3) : count(number)} ${name}`;
}

/** @param {number} value */
export function seconds(value) {
  return scaled(value, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]]);
}

/** @param {number} value */
export function bytes(value) {
  return value < 1024 ? `${count(value)} B` : scaled(value, [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [1024, "KiB"]]);
}

/** @param {{unit: string}} series @param {number} weight */
export function amount({ unit }, weight) {
  if (unit === "nanoseconds") return seconds(weight / 1e9);
  return unit === "bytes" ? bytes(weight) : count(weight);
}

/** @param {number} value */
export function percent(value) {
  return `${value.toFixed(1)}%`;
}

/** @param {number} part @param {number} whole */
export function share(part, whole) {
  return percent(whole > 0 ? (100 * part) / whole : 0);
}

/** Rounds up to 1, 2 or 5 times a power of ten. @param {number} value */
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return value > 0 ? power * ([1, 2, 5].find((digit) => digit * power >= value) ?? 10) : 1;
}
