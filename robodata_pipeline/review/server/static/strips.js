// Fills the gallery's strips of frames: those in view first, then those up to a screen further down.
// It shades the part of each that its edit cuts.

import { byId, element } from "./dom.js";
import { Unreachable, get, server } from "./server.js";

const AT_ONCE = 2; // more would keep edits waiting for one of the browser's few connections

let loading = 0;

/** Makes the empty strip of a table's row. A strip with another `source` or camera replaces it. */
export function stripCell({ episode, status, reason }, camera, source) {
  const cell = element("td", { className: "strip" });
  const fault = status === "bad" ? reason : "";
  Object.assign(cell.dataset, { key: JSON.stringify([episode, camera, source, fault]), episode, camera, fault });
  return cell;
}

/** Fills the new strips of the list, and shades all by the `data-keep` of their rows. */
export function drawStrips() {
  byId("rows").querySelectorAll(".strip[data-steps]").forEach(shade);
  fillStrips();
}

function shade({ dataset: { steps }, parentNode: row, style }) {
  const [start, stop] = JSON.parse(row.dataset.keep) ?? [0, null];
  style.setProperty("--start", `${(100 * start) / steps}%`);
  style.setProperty("--stop", `${(100 * (stop ?? steps)) / steps}%`);
}

function fillStrips() {
  let cell;
  while (loading < AT_ONCE && (cell = nextCell())) fill(cell);
}

function nextCell() {
  const { top, bottom, height } = byId("scroller").getBoundingClientRect();
  return [...byId("rows").querySelectorAll(".strip:not([aria-busy])")].find((cell) => {
    const box = cell.getBoundingClientRect();
    return box.height > 0 && box.bottom > top && box.top < bottom + height;
  });
}

async function fill(cell) {
  const { episode, camera, fault } = cell.dataset;
  cell.ariaBusy = true;
  loading++;
  try {
    const { frames, steps } = await get(`episodes/${episode}/strip`, { camera });
    cell.replaceChildren(...frames.map((src) => element("img", { src, alt: "", draggable: false })));
    cell.dataset.steps = steps;
    if (cell.isConnected) shade(cell);
  } catch (error) {
    if (error instanceof Unreachable) return void (cell.ariaBusy = null);
    cell.replaceChildren(element("span", {}, fault || error.message));
  } finally {
    loading--;
  }
  cell.ariaBusy = false;
  fillStrips();
}

byId("scroller").addEventListener("scroll", fillStrips);
new ResizeObserver(fillStrips).observe(byId("scroller"));
server.addEventListener("return", fillStrips);
