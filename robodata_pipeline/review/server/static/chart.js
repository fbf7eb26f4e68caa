// Draws along the steps in view: lines with their axes, and labelled stretches.
// Everything is placed in shares of its parent, so that a new size needs no new drawing.
// A view is [start, stop] in steps, the last excluded. Step N spans N - 0.5 to N + 0.5.

import { clamp, element } from "./dom.js";

export const COLOURS = ["#4269d0", "#e8890c", "#e5484d", "#12a594", "#3ca951", "#e668b3", "#a463f2", "#52a9f0", "#9c6b4e", "#8b8fa3"];
const SIDE = 10_000; // of a drawing, in its own units
const MOST_DOTS = 40;

export const formatNumber = (value) => String(Number.isInteger(value) && Math.abs(value) < 1e7 ? value : Number(value.toPrecision(4)));
export const shareOf = (step, [start, stop]) => (step - start) / (stop - start);

/** Gives each text a colour that is the same in every episode. */
export const colourOf = (text) => COLOURS[[...text].reduce((hash, letter) => (hash * 31 + letter.codePointAt(0)) % 9973, 0) % COLOURS.length];

/** Gives the step under the pointer, with its fraction, in an element that is as wide as the view. */
export function stepAt({ clientX }, lane, [start, stop]) {
  const { left, width } = lane.getBoundingClientRect();
  return start + clamp((clientX - left) / width, 0, 1) * (stop - start);
}

/** Makes an element that spans a stretch of steps. It is hidden if they are out of view. */
export function band({ start, stop }, view, properties, ...children) {
  const [left, right] = [start, stop].map((step) => clamp(shareOf(step, view), 0, 1));
  const made = element("div", { hidden: left >= right, ...properties }, ...children);
  Object.assign(made.style, { left: `${100 * left}%`, width: `${100 * (right - left)}%` });
  return made;
}

/** Makes a band that shows its `label`, in that label's colour. */
export function labelledBand(stretch, view, ...children) {
  const { start, stop, label } = stretch;
  const properties = { className: "stretch", title: `${label}: steps ${start} to ${stop - 1}` };
  const made = band(stretch, view, properties, element("span", { dir: "auto" }, label), ...children);
  made.style.setProperty("--tone", label === "false" ? "var(--line)" : colourOf(label));
  return made;
}

/** Makes the numbers under the plots. */
export function stepLabels(view) {
  return stepTicks(view).map((step) => tickLabel(step, "left", shareOf(step + 0.5, view)));
}

/** Makes a plot's drawing and its labels. A line has `values`, `colour` and `isDotted`. Null is a gap. */
export function lineChart(lines, steps, view) {
  const [least, most] = extentOf(lines.map(({ values }) => values));
  const margin = (most - least) * 0.06 || Math.abs(most) * 0.1 || 1;
  const height = (value) => shareOf(value, [least - margin, most + margin]);
  const x = (step) => Math.round(SIDE * shareOf(step + 0.5, view));
  const y = (value) => Math.round(SIDE * (1 - height(value)));
  const ticks = roundNumbers(least - margin, most + margin, 5);
  const grid = [...ticks.map((value) => `M0 ${y(value)}H${SIDE}`), ...stepTicks(view).map((step) => `M${x(step)} 0V${SIDE}`)];
  const paths = lines.flatMap(({ values, colour, isDotted }) => {
    const trace = (point) => values.map((value, at) => (value === null ? "" : point(`${x(steps[at])} ${y(value)}`, at))).join("");
    const dot = (place) => `M${place}h0`; // the round end of a line of no length
    const line = trace((place, at) => (at && values[at - 1] !== null ? `L${place}` : dot(place)));
    const drawn = [shape("path", { class: isDotted ? "line dotted" : "line", stroke: colour, d: line })];
    return values.length > MOST_DOTS ? drawn : [...drawn, shape("path", { class: "dots", stroke: colour, d: trace(dot) })];
  });
  const drawing = shape("svg", { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none" });
  drawing.append(shape("path", { class: "grid", d: grid.join("") }), ...paths);
  return [drawing, ...ticks.map((value) => tickLabel(value, "bottom", height(value)))];
}

/** Gives the lowest and the highest number in some arrays, or zeros if they hold none. */
export function extentOf(arrays) {
  let [least, most] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (const value of values) {
      if (value === null) continue;
      least = Math.min(least, value);
      most = Math.max(most, value);
    }
  }
  return least <= most ? [least, most] : [0, 0];
}

const stepTicks = ([start, stop]) => roundNumbers(start, stop - 1, 9).filter(Number.isInteger);

/** Gives about `count` or fewer evenly spaced numbers in a range: multiples of 1, 2 or 5 times a power of ten. */
function roundNumbers(least, most, count) {
  const rough = (most - least) / count || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const first = Math.ceil(least / gap);
  return Array.from({ length: count + 1 }, (_, at) => (first + at) * gap).filter((value) => value <= most);
}

function tickLabel(value, side, share) {
  const digits = Number(value.toPrecision(7));
  const isLong = digits !== 0 && (Math.abs(digits) >= 1e7 || Math.abs(digits) < 1e-4);
  const label = element("span", { className: "tick" }, isLong ? Number(value.toPrecision(3)).toExponential() : String(digits));
  label.style[side] = `${100 * share}%`;
  return label;
}

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
