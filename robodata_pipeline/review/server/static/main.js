// Joins the parts, says what each key means, and follows the address and the edits file.

import { episodeInAddress, putEpisodeInAddress } from "./address.js";
import { byId, counted, element, redraw, showFailure, showProblem, showsFailure } from "./dom.js";
import { Edits } from "./edits.js";
import { EpisodeView } from "./episode.js";
import { intend, isBusy, queued } from "./intents.js";
import { listenToKeys } from "./keys.js";
import { EpisodeList } from "./list.js";
import { drawNextCommands } from "./next.js";
import { Preview } from "./preview.js";
import { Unreachable, get, inTurn, post, server, shareAddress } from "./server.js";
import { verdictButtons, withVerdict } from "./verdicts.js";

const POLL_EVERY = 2000; // milliseconds

const edits = new Edits({ changed: drawEdits, saved: onSaved, refused: refreshSoon });
const list = new EpisodeList(edits, { goTo, judge });
const { selection } = list;
const view = new EpisodeView(edits, { goTo, drawn: onEpisodeDrawn, opened: onOpened });
let dataset = null;

/** Opens an episode, or with null only the list. Later intents need not wait for it to load. */
function goTo(number, how = "pushState") {
  if (number !== view.number || how !== "pushState") putEpisodeInAddress(number, how);
  if (number !== null) list.pointAt(number);
  view.open(number);
}

function onOpened() {
  if (view.number !== null) list.seen.add(view.number);
  list.pointAt(list.current);
}

function onEpisodeDrawn() {
  drawSaving();
  const judgeOpen = (verdict) => view.whenShown(() => judge(view.number, verdict));
  if (view.shown) redraw(byId("verdict"), verdictButtons(view.shown.row.edit, judgeOpen));
}

/** Changes the open episode, or one on the list's page, by the settings that `settingsFor` makes of its edit. */
function change(number, settingsFor) {
  const shown = view.shown?.row.episode === number ? view.shown : { row: list.row(number), identity: list.source };
  if (!shown.row) return;
  edits.change(shown, settingsFor(shown.row.edit));
  list.seen.add(number);
}

function judge(number, verdict) {
  change(number, (edit) => withVerdict(edit, verdict));
}

/** Makes the handler of a key that judges the open episode, or else those selected, or else the one at the cursor. */
const judgeAndMoveOn = (verdict) =>
  either(
    () => {
      judge(view.number, verdict);
      return goToNeighbour(1);
    },
    () => {
      if (!selection.isEmpty) return selection.judge(verdict);
      judge(list.current, verdict);
      return list.moveCursor(1);
    },
  );

async function goToNeighbour(direction) {
  const number = await list.neighbour(direction);
  if (number !== undefined) goTo(number, view.number === null ? "pushState" : "replaceState");
}

function followAddress() {
  const number = episodeInAddress();
  document.activeElement.blur(); // which saves what is being typed
  list.keepInAddress();
  intend(() => goTo(number, "replaceState"));
}

function editInstruction() {
  if (view.number === null && !selection.isEmpty) return byId("reword-all").focus();
  intend(async () => {
    if (view.number === null) await (list.current === null ? goToNeighbour(1) : goTo(list.current));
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
  showProblem("measuring", now.measuring_problem ?? "");
  byId("measuring").hidden = !now.is_measuring;
  drawNextCommands(now.next ?? []);
  list.describe(now);
  view.source = now.source;
  drawSaving();
}

function drawSaving() {
  if (!dataset) return;
  const code = (text) => element("code", {}, text);
  const applied = dataset.watch && !dataset.problem ? [", which Dagster's sensor applies"] : [];
  const saved = dataset.shows.edited ? ["Saved in ", code(dataset.edits_file), ...applied] : [];
  const typed = view.typing.hasUnsavedText ? "Unsaved text: Enter saves it, and Esc discards it" : "";
  const unsaved = edits.unsaved.length ? counted(edits.unsaved.length, "unsaved edit") : typed;
  byId("saved").replaceChildren(...(unsaved ? [unsaved] : saved));
  byId("saved").className = unsaved ? "unsaved" : "quiet";
  byId("undo").ariaDisabled = !edits.done.length;
  byId("redo").ariaDisabled = !edits.undone.length;
}

function drawEdits() {
  list.draw();
  view.draw();
}

async function onSaved(answer) {
  const hasOtherNews = answer.edits_before !== dataset.edits || answer.dataset.measured !== dataset.measured;
  if (hasOtherNews) refreshSoon();
  else describe(answer.dataset);
  list.update(answer.rows);
  if (answer.rows.some((row) => row.episode === view.number)) await view.refresh(false);
}

/** Takes everything from the server again, but keeps the place in the list and in the episode. */
async function refresh() {
  const now = await get("dataset");
  const isRemeasured = dataset?.measured !== now.measured;
  describe(now);
  await list.refresh(isRemeasured ? (view.number ?? episodeInAddress()) : null);
  await view.refresh(isRemeasured);
}

/** Refreshes after the keys that are waiting, since they were meant for the list as it is. */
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

/** Makes a key's handler that acts on the episode which is open by its turn, or else on the list. */
const either = (inEpisode, inList) => (event) =>
  intend(async () => {
    if (view.number === null) return inList(event);
    await view.loading;
    if (view.shown) return inEpisode(event);
  });

const isInGallery = () => view.number === null && list.isGallery;
const goDown = (direction) => (isInGallery() ? list.moveCursor(direction * list.across) : goToNeighbour(direction));
const goRight = (direction) => either((event) => move(direction, event), () => list.isGallery && list.moveCursor(direction));
const dropInList = () => (selection.isEmpty ? change(list.current, ({ drop }) => ({ drop: !drop })) : selection.toggleDrop());

listenToKeys({
  arrowdown: queued(() => goDown(1)),
  arrowup: queued(() => goDown(-1)),
  j: queued(() => goToNeighbour(1)),
  k: queued(() => goToNeighbour(-1)),
  enter: queued(() => view.number === null && list.row(list.current) && goTo(list.current)),
  s: judgeAndMoveOn(true),
  x: judgeAndMoveOn(false),
  a: queued(() => view.number === null && selection.selectAll()),
  g: queued(() => view.number === null && list.toggleView()),
  z: ({ shiftKey }) => intend(() => travel(shiftKey ? "redo" : "undo")),
  escape: queued(() => (view.number === null ? selection.clear() : goTo(null))),
  arrowright: goRight(1),
  arrowleft: goRight(-1),
  home: onEpisode(() => view.player.seek(0)),
  end: onEpisode(() => view.player.seek(Infinity)),
  " ": either(() => view.player.toggle(), ({ shiftKey }) => list.row(list.current) && selection.toggle(list.current, shiftKey)),
  f: onEpisode(() => view.nextFlag()),
  "+": onEpisode(() => view.timeline.zoom(0.5)),
  "=": onEpisode(() => view.timeline.zoom(0.5)),
  "-": onEpisode(() => view.timeline.zoom(2)),
  d: either(() => view.toggleDrop(), dropInList),
  i: onEpisode(() => view.keepFromCursor()),
  o: onEpisode(() => view.keepToCursor()),
  c: either(() => view.player.cameras.enlargeNext(), () => list.nextCamera()),
  p: onEpisode(() => view.toggleColumns()),
  "[": onEpisode(() => view.subtasks.moveEnd(0)),
  "]": onEpisode(() => view.subtasks.moveEnd(1)),
  delete: onEpisode(() => view.subtasks.remove()),
  backspace: onEpisode(() => view.subtasks.remove()),
  // These decide what the next key means, so they move the cursor at once.
  e: editInstruction,
  m: () => view.subtasks.mark(),
  n: () => view.subtasks.rename(),
  "/": () => {
    byId("search").focus();
    byId("search").select();
  },
  "?": () => byId("keys").togglePopover(),
});
byId("undo").onclick = queued(() => travel("undo"));
byId("redo").onclick = queued(() => travel("redo"));
byId("close").onclick = queued(() => goTo(null));
byId("measure").onclick = queued(measure);
byId("episode").oninput = drawSaving;
// Keys then act on what plays under the pointer. A list that scrolls beneath a resting pointer moves no cursor.
byId("rows").onpointermove = ({ target, movementX, movementY }) => {
  const line = target.closest("tr");
  if (line && (movementX || movementY) && isInGallery()) intend(() => list.pointAt(Number(line.dataset.episode), false));
};
new Preview((number) => list.seen.add(number));

addEventListener("error", (event) => report(event, event.error));
addEventListener("unhandledrejection", (event) => report(event, event.reason));
addEventListener("popstate", followAddress);
addEventListener("beforeunload", (event) => {
  // A refusal may have come while the tab was hidden.
  if (edits.unsaved.length || view.typing.hasUnsavedText || isBusy() || showsFailure()) event.preventDefault();
});
server.addEventListener("return", () => view.reloadPictures());

intend(async () => {
  await inTurn(() => Promise.all([list.seen.load(), refresh()]));
  list.draw();
  shareAddress(dataset.id);
  edits.resume(dataset.id);
  setTimeout(poll, POLL_EVERY);
});
followAddress();
