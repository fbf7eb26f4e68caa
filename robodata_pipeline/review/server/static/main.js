// Joins the parts, says what each key means, and follows the address and the edits file.

import { byId, counted, element, showFailure, showProblem, showsFailure } from "./dom.js";
import { Edits } from "./edits.js";
import { EpisodeView } from "./episode.js";
import { intend, isBusy, queued } from "./intents.js";
import { listenToKeys } from "./keys.js";
import { Unreachable, base, get, inTurn, post, server, shareAddress } from "./server.js";
import { Table } from "./table.js";

const POLL_EVERY = 2000; // milliseconds

const edits = new Edits({ changed: drawEdits, saved: onSaved, refused: refreshSoon });
const table = new Table(edits, goTo);
const view = new EpisodeView(edits, { goTo, drawn: drawSaving, opened: () => table.select(table.current) });
let dataset = null;

const numberInAddress = () => (/^#\d+$/.test(location.hash) ? Number(location.hash.slice(1)) : null);

/** Opens an episode, or with null only the table. Later intents need not wait for it to load. */
function goTo(number, how = "pushState") {
  if (number !== view.number || how !== "pushState") history[how](null, "", number === null ? base : `${base}#${number}`);
  if (number !== null) table.select(number);
  view.open(number);
}

async function goToNeighbour(direction) {
  const number = await table.neighbour(direction);
  if (number !== undefined) goTo(number, view.number === null ? "pushState" : "replaceState");
}

function followAddress() {
  const number = numberInAddress();
  document.activeElement.blur(); // which saves what is being typed
  intend(() => goTo(number, "replaceState"));
}

function editInstruction() {
  intend(async () => {
    if (view.number === null) await (table.current === null ? goToNeighbour(1) : goTo(table.current));
  });
  view.typing.start(byId("instruction"));
}

/** Undoes or redoes, and shows the episode that this changed. */
function travel(direction) {
  const numbers = edits[direction]();
  if (numbers.length === 1 && view.number !== null) goTo(numbers[0]);
}

function describe(now) {
  dataset = now;
  document.title = `${now.name}: robodata review`;
  byId("dataset").textContent = now.name;
  byId("measure").hidden = !now.is_stale;
  const frozen = now.is_editable ? "" : "\nUntil that is mended, the page shows the edits as it last read them, and saves none.";
  showProblem("build", now.problem && `A build would stop: ${now.problem}${frozen}`);
  const outdated = "The dataset's settings have changed. Press Measure again to see what a build would do now.";
  showProblem("settings", now.has_new_settings ? outdated : "");
  table.describe(now);
  view.source = now.source;
  drawSaving();
}

function drawSaving() {
  if (!dataset) return;
  const code = (text) => element("code", {}, text);
  const builder = dataset.watch ? "Dagster's sensor" : code(`robodata build ${dataset.name}`);
  const applied = dataset.problem ? [] : [", which ", builder, " applies"];
  const saved = dataset.shows.edited ? ["Saved in ", code(dataset.edits_file), ...applied] : [];
  const typed = view.typing.hasUnsavedText ? "Unsaved text: Enter saves it, and Esc discards it" : "";
  const unsaved = edits.unsaved.length ? counted(edits.unsaved.length, "unsaved edit") : typed;
  byId("saved").replaceChildren(...(unsaved ? [unsaved] : saved));
  byId("saved").className = unsaved ? "unsaved" : "quiet";
  byId("undo").ariaDisabled = !edits.done.length;
  byId("redo").ariaDisabled = !edits.undone.length;
}

function drawEdits() {
  table.draw();
  view.draw();
}

async function onSaved(answer) {
  const hasOtherNews = answer.edits_before !== dataset.edits || answer.dataset.measured !== dataset.measured;
  if (hasOtherNews) refreshSoon();
  else describe(answer.dataset);
  table.update(answer.rows);
  if (answer.rows.some((row) => row.episode === view.number)) await view.refresh(false);
}

/** Takes everything from the server again, but keeps the place in the table and in the episode. */
async function refresh() {
  const now = await get("dataset");
  const isRemeasured = dataset?.measured !== now.measured;
  describe(now);
  await table.refresh(isRemeasured ? (view.number ?? numberInAddress()) : null);
  await view.refresh(isRemeasured);
}

/** Refreshes after the keys that are waiting, since they were meant for the table as it is. */
function refreshSoon() {
  intend(() => void inTurn(refresh));
}

async function poll() {
  try {
    if (document.hidden || isBusy()) return;
    const hasChanged = async () => JSON.stringify(await get("dataset")) !== JSON.stringify(dataset);
    if (await inTurn(hasChanged)) refreshSoon();
  } finally {
    setTimeout(poll, POLL_EVERY);
  }
}

async function measure() {
  if (!dataset.is_stale && !edits.unsaved.length) return; // it was clicked twice
  byId("measure").textContent = "Measuring…";
  try {
    await inTurn(() => post("measure"));
    await inTurn(refresh);
  } finally {
    byId("measure").textContent = "Measure again";
  }
}

function move(direction, { shiftKey }) {
  const { player } = view;
  player.seek(player.step + direction * (shiftKey ? Math.max(Math.round(player.fps), 1) : 1));
}

function report(event, error) {
  if (error instanceof Unreachable) event.preventDefault(); // the next poll says so, and retries
  else if (error) showFailure(error.message);
}

const onEpisode = (action) => (event) => view.whenShown(() => action(event));

listenToKeys({
  arrowdown: queued(() => goToNeighbour(1)),
  arrowup: queued(() => goToNeighbour(-1)),
  j: queued(() => goToNeighbour(1)),
  k: queued(() => goToNeighbour(-1)),
  z: ({ shiftKey }) => intend(() => travel(shiftKey ? "redo" : "undo")),
  escape: queued(() => goTo(null)),
  arrowright: onEpisode((event) => move(1, event)),
  arrowleft: onEpisode((event) => move(-1, event)),
  home: onEpisode(() => view.player.seek(0)),
  end: onEpisode(() => view.player.seek(Infinity)),
  " ": onEpisode(() => view.player.toggle()),
  f: onEpisode(() => view.nextFlag()),
  "+": onEpisode(() => view.timeline.zoom(0.5)),
  "=": onEpisode(() => view.timeline.zoom(0.5)),
  "-": onEpisode(() => view.timeline.zoom(2)),
  d: onEpisode(() => view.toggleDrop()),
  i: onEpisode(() => view.keepFromCursor()),
  o: onEpisode(() => view.keepToCursor()),
  c: onEpisode(() => view.player.cameras.enlargeNext()),
  p: onEpisode(() => view.toggleColumns()),
  "[": onEpisode(() => view.subtasks.moveEnd(0)),
  "]": onEpisode(() => view.subtasks.moveEnd(1)),
  delete: onEpisode(() => view.subtasks.remove()),
  backspace: onEpisode(() => view.subtasks.remove()),
  // These decide what the next key means, so they move the cursor at once.
  e: editInstruction,
  m: () => view.subtasks.mark(),
  n: () => view.subtasks.rename(),
  "/": () => table.startSearch(),
  "?": () => byId("keys").togglePopover(),
});
byId("undo").onclick = queued(() => travel("undo"));
byId("redo").onclick = queued(() => travel("redo"));
byId("close").onclick = queued(() => goTo(null));
byId("measure").onclick = queued(measure);
byId("episode").oninput = drawSaving;

addEventListener("error", (event) => report(event, event.error));
addEventListener("unhandledrejection", (event) => report(event, event.reason));
addEventListener("popstate", followAddress);
addEventListener("beforeunload", (event) => {
  // A refusal may have come while the tab was hidden.
  if (edits.unsaved.length || view.typing.hasUnsavedText || isBusy() || showsFailure()) event.preventDefault();
});
server.addEventListener("return", () => view.reloadPictures());

intend(async () => {
  await inTurn(refresh);
  shareAddress(dataset.id);
  edits.resume(dataset.id);
  setTimeout(poll, POLL_EVERY);
});
followAddress();
