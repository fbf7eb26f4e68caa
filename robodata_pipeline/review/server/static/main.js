// Joins the parts, follows the address and the keys, and notices changes to the edits file.

import { UNREACHABLE, byId, element, get, post, showProblem } from "./dom.js";
import { Edits } from "./edits.js";
import { EpisodeView } from "./episode.js";
import { loadPlotly } from "./plots.js";
import { Table } from "./table.js";

const POLL_EVERY = 2000; // milliseconds

const table = new Table();
const edits = new Edits(onSaved, () => refresh().catch(() => {}));
const view = new EpisodeView(edits);
let dataset = null;
let opening = Promise.resolve();

const numberInAddress = () => (/^#\d+$/.test(location.hash) ? Number(location.hash.slice(1)) : null);

function describe(now) {
  edits.dataset ??= now.id;
  if (edits.dataset !== now.id) location.replace(location.pathname); // another one has this port now
  if (now.problem || byId("problem").textContent === dataset?.problem) showProblem(now.problem);
  dataset = now;
  document.title = `${now.name}: robodata review`;
  byId("dataset").textContent = now.name;
  byId("measure").hidden = !now.is_stale;
  const code = (text) => element("code", {}, text);
  const builder = now.watch ? "Dagster's sensor" : code(`robodata build ${now.name}`);
  const saved = ["Saved in ", code(now.edits_file), ", which ", builder, " applies"];
  byId("saved").replaceChildren(...(now.shows.edited ? saved : []));
  table.describe(now);
}

function onSaved({ dataset, episode }, goesThere) {
  describe(dataset);
  table.update(episode.row);
  view.update(episode);
  if (goesThere && view.number !== null) location.hash = episode.row.episode;
}

/** Takes everything from the server again, but keeps the place in the table and in the episode. */
async function refresh() {
  const before = dataset;
  describe(await get("dataset"));
  const isRemeasured = before?.measured !== dataset.measured;
  await table.load(isRemeasured ? numberInAddress() : null);
  if (isRemeasured) await (opening = followAddress());
  else if (view.number !== null) view.update(await get(`episodes/${view.number}`));
}

async function poll() {
  try {
    if (document.hidden || edits.isSaving) return;
    const before = dataset;
    const now = await get("dataset");
    if (byId("problem").textContent.endsWith(UNREACHABLE)) showProblem("");
    // An answer that a save overtook is out of date.
    if (dataset === before && !edits.isSaving && JSON.stringify(now) !== JSON.stringify(before)) await refresh();
  } finally {
    setTimeout(poll, POLL_EVERY);
  }
}

async function followAddress() {
  const number = numberInAddress();
  if (number !== null) table.select(number);
  await view.open(number);
  if (number === numberInAddress()) table.select(number ?? table.current); // its layout has changed
}

async function goToNeighbour(direction) {
  const number = await table.neighbour(direction);
  if (number === undefined) return;
  table.select(number);
  location.replace(`#${number}`);
}

async function measure() {
  Object.assign(byId("measure"), { disabled: true, textContent: "Measuring…" });
  try {
    await post("measure");
    await refresh();
  } finally {
    Object.assign(byId("measure"), { disabled: false, textContent: "Measure again" });
  }
}

function move(direction, { shiftKey }) {
  const { player } = view;
  player.seek(player.step + direction * (shiftKey ? Math.max(Math.round(player.fps), 1) : 1));
}

const KEYS = {
  arrowdown: () => goToNeighbour(1),
  arrowup: () => goToNeighbour(-1),
  j: () => goToNeighbour(1),
  k: () => goToNeighbour(-1),
  z: ({ shiftKey }) => (shiftKey ? edits.redo() : edits.undo()),
  "/": () => byId("search").select(),
  "?": () => byId("keys").togglePopover(),
  escape: () => (location.hash = ""),
};

// These wait until the episode that was asked for is shown.
const EPISODE_KEYS = {
  arrowright: (event) => move(1, event),
  arrowleft: (event) => move(-1, event),
  home: () => view.player.seek(0),
  end: () => view.player.seek(Infinity),
  " ": () => view.player.toggle(),
  f: () => view.nextFlag(),
  "+": () => view.timeline.zoom(0.5),
  "=": () => view.timeline.zoom(0.5),
  "-": () => view.timeline.zoom(2),
  e: () => byId("instruction").select(),
  d: ({ repeat }) => repeat || view.toggleDrop(),
  i: () => view.keepFromCursor(),
  o: () => view.keepToCursor(),
};

function onKey(event) {
  const { target } = event;
  const key = event.key.toLowerCase();
  if (event.isComposing || (key === "escape" && byId("keys").matches(":popover-open"))) return;
  if (target.matches("input:not([type=checkbox])")) {
    if (key === "escape" && target.id !== "search") target.value = target.dataset.onFocus;
    if (key === "escape" || key === "enter") target.blur();
    if (key === "escape" && view.number !== null) view.draw();
    return;
  }
  const isControlKey = key === " " || (target.matches("select") && key.startsWith("arrow"));
  if (isControlKey && target.matches("button, input, select")) return;
  if (event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  const number = numberInAddress();
  if (!(key in KEYS || (key in EPISODE_KEYS && number !== null))) return;
  event.preventDefault();
  if (key in KEYS) KEYS[key](event);
  else opening.then(() => view.number === number && EPISODE_KEYS[key](event));
}

addEventListener("keydown", onKey);
addEventListener("focusin", ({ target }) => (target.dataset.onFocus = target.value));
// After a click, Space should play, and not press that control again.
addEventListener("click", ({ target, detail }) => detail && target.closest("button, [type=checkbox]")?.blur());
addEventListener("change", ({ target }) => target.matches("select") && target.blur());
addEventListener("hashchange", () => (opening = followAddress()));
addEventListener("error", ({ error }) => error && showProblem(error.message));
addEventListener("unhandledrejection", ({ reason }) => showProblem(reason.message ?? UNREACHABLE));
byId("close").onclick = KEYS.escape;
byId("measure").onclick = measure;

setTimeout(poll, POLL_EVERY);
await refresh();
loadPlotly();
