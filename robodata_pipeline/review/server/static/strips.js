// Fills the gallery's strips of frames: those in view first, then those up to a screen further down.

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

export function fillStrips() {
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
    const frames = await get(`episodes/${episode}/strip`, { camera });
    cell.replaceChildren(...frames.map((src) => element("img", { src, alt: "", draggable: false })));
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
