// Joins the parts, and follows the address and the edits file.

import { Actions } from "./actions.js";
import { episodeInAddress } from "./address.js";
import { byId, counted, element, redraw, showFailure, showProblem, showsFailure } from "./dom.js";
import { Edits } from "./edits.js";
import { EpisodeView } from "./episode.js";
import { intend, isBusy, queued } from "./intents.js";
import { listenToKeys } from "./keys.js";
import { followMeasuring } from "./measuring.js";
import { EpisodeList } from "./list.js";
import { drawNextCommands } from "./next.js";
import { Preview } from "./preview.js";
import { Unreachable, get, inTurn, post, server, shareAddress } from "./server.js";
import { shortcuts } from "./shortcuts.js";
import { verdictButtons } from "./verdicts.js";

const POLL_EVERY = 2000; // milliseconds

const goTo = (...given) => actions.goTo(...given);
const judge = (...given) => actions.judge(...given);
const edits = new Edits({ changed: drawEdits, saved: onSaved, refused: onRefused });
const list = new EpisodeList(edits, { goTo, judge });
const view = new EpisodeView(edits, { goTo, drawn: onEpisodeDrawn, opened: onOpened });
const actions = new Actions(edits, list, view);
let dataset = null;

function onOpened() {
  if (view.number !== null) list.seen.add(view.number);
  list.pointAt(list.current);
}

function onEpisodeDrawn() {
  drawSaving();
  const judgeOpen = (verdict) => view.whenShown(() => judge(view.number, verdict));
  if (view.shown) redraw(byId("verdict"), verdictButtons(view.shown.row.edit, judgeOpen));
}

function followAddress() {
  const number = episodeInAddress();
  document.activeElement.blur(); // which saves what is being typed
  list.keepInAddress();
  intend(() => goTo(number, "replaceState"));
}

function describe(now) {
  dataset = now;
  document.title = `${now.name}: robodata review`;
  byId("dataset").textContent = now.name;
  byId("measure").hidden = !now.is_stale;
  const frozen = now.is_editable ? "" : "\nUntil that is mended, the page shows the edits as it last read them, and saves none.";
  const dropping = now.problem.includes("max_bad_fraction") ? "\nTo drop the bad episodes: with none open, choose Bad, press A, then D." : "";
  showProblem("build", now.problem && `A build would stop: ${now.problem}${frozen || dropping}`);
  const outdated = "The dataset's settings have changed. Press Measure again to see what a build would do now.";
  showProblem("settings", now.has_new_settings ? outdated : "");
  showProblem("measuring", now.measuring_problem && `Measuring failed: ${now.measuring_problem}\nYou can still watch and edit.`);
  if (now.is_measuring) followMeasuring(refreshSoon);
  drawNextCommands(now.next);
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

function onRefused() {
  list.selection.tell("");
  refreshSoon();
}

/** Takes everything from the server again, but keeps the place in the list and in the episode. */
async function refresh() {
  const now = await get("dataset");
  // The first measures are of the same recordings, so the page and the pictures stay.
  const isRemeasured = dataset?.measured !== now.measured && !dataset?.is_measuring;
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

/** Measures again once the unsaved edits are in the file. It takes no turn, so keys and edits go on meanwhile. */
async function measure() {
  const button = byId("measure");
  if (button.ariaBusy || (!dataset.is_stale && !edits.unsaved.length)) return; // it was clicked twice
  Object.assign(button, { ariaBusy: true, textContent: "Measuring…" });
  const following = setInterval(followMeasuring, 500);
  try {
    await inTurn(() => {});
    await post("measure");
    await inTurn(refresh);
  } finally {
    clearInterval(following);
    Object.assign(button, { ariaBusy: null, textContent: "Measure again" });
  }
}

function report(event, error) {
  if (error instanceof Unreachable) event.preventDefault(); // the next poll says so, and retries
  else if (error) showFailure(error.message);
}

listenToKeys(shortcuts(actions, list, view));
byId("undo").onclick = queued(() => actions.travel("undo"));
byId("redo").onclick = queued(() => actions.travel("redo"));
byId("close").onclick = queued(() => goTo(null));
byId("drop").onclick = () => view.whenShown(() => actions.toggleDrop(view.number));
byId("measure").onclick = queued(() => void measure());
byId("episode").oninput = drawSaving;
new Preview({
  pointed: (number) => intend(() => view.number === null && list.isGallery && list.pointAt(number, false)),
  seen: (number) => list.seen.add(number),
});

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
