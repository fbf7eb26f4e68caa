// Draws the list's headings and rows. The gallery has the same rows, which gallery.css lays out as cards.

import { badge, byId, counted, element, redraw, spaced } from "./dom.js";
import { intend, queued } from "./intents.js";
import { handleOf, isHashed, shortNames } from "./names.js";
import { stripCell } from "./strips.js";
import { verdictButtons, verdictOf } from "./verdicts.js";

// For each measure: its heading, what it means, and the flags that it is behind.
const MEASURES = {
  length: ["Steps", "Steps, as packed", ["short", "long"]],
  idle_start: ["Idle start", "Idle steps at the start", ["idle_start", "still"]],
  idle_end: ["Idle end", "Idle steps at the end", ["idle_end"]],
  pauses: ["Pauses", "Idle steps in between", ["pause"]],
  lag: ["Lag", "Steps by which the state trails the action", ["lag"]],
  jerk: ["Jerk", "In the roughest dimension, as a multiple of the usual", ["jerk"]],
  smoothness: ["Smooth", "The spectral arc length of its speed; nearer to 0 is smoother", []],
  jump: ["Jump", "The largest in one step, as a share of its dimension's usual range", ["jump"]],
  stuck: ["Stuck", "Steps for which a state dimension stood still when it should move", ["stuck"]],
  missing_steps: ["Missing", "Steps missing by the source's timestamps", ["time_gap"]],
  black: ["Black", "Black frames of the worst camera", ["black"]],
  frozen: ["Frozen", "Frozen frames of the worst camera", ["frozen"]],
  blurred: ["Blurred", "Blurred frames of the worst camera", ["blurred"]],
  duplicate_of: ["Repeats", "The episode that it nearly repeats", ["duplicate"]],
};
const ROOM_FOR_TAGS = 36; // characters
const LONG_NAME = 18; // characters, past which it may take several lines
const FRACTIONS = new Set(["jerk", "jump", "smoothness"]);

const isLeftOut = (row) => row.edit.drop || !["train", "validation"].includes(row.status);

/** Tells whether a column has its worst values highest, and so is first sorted downwards. */
export const startsDescending = (key) => key === "score" || (key in MEASURES && key !== "smoothness");

/** Makes the badges for an episode's status, verdict, these `kinds` of flag and its edits, the most urgent first. */
export function statusBadges({ status, edit, problem, unsaved }, kinds = []) {
  const verdict = verdictOf(edit);
  const isShown = status !== "train" && !(status === "dropped" && edit.drop);
  return [
    unsaved.length && badge("unsaved", "unsaved"),
    problem && badge("stops the build", "bad"),
    isShown && badge(status === "failed" ? "failed in the source" : status, status === "bad" ? "bad" : ""),
    verdict === true && badge("success", "verdict good"),
    verdict === false && (edit.drop ? badge("failure", "verdict bad") : badge("failure, but kept", "bad")),
    edit.drop && verdict !== false && badge("dropped", "edit"),
    ...kinds.map((kind) => badge(spaced(kind), "flag")),
    edit.keep && Object.assign(badge("trimmed", "edit"), { title: `Keeps ${edit.keep[0]} to ${edit.keep[1] ?? "the end"}` }),
    edit.instruction !== null && badge("reworded", "edit"),
  ].filter(Boolean);
}

/** Makes badges for an episode's tags, apart from its verdict. Those that its edit gives always show, and the others if all fit. */
export function tagBadges({ tags, edit }) {
  const spelled = ([name, value]) => `${name}: ${value}`;
  const own = Object.entries(edit.tags).filter(([name]) => name !== "success" || verdictOf(edit) === undefined).map(spelled);
  const others = Object.entries(tags).filter(([name]) => !Object.hasOwn(edit.tags, name)).map(spelled);
  const shown = others.join("").length > ROOM_FOR_TAGS ? [counted(others.length, "tag")] : others;
  const title = [...own, ...others].join("\n");
  return [...own, ...shown].map((text) => Object.assign(badge(text, "tag"), { title }));
}

/** Makes a click handler for a link to an episode, which leaves Ctrl+click and the like to the browser. */
export const opensEpisode = (open) => (event) => {
  if (event.target.href && (event.ctrlKey || event.metaKey || event.shiftKey)) return;
  event.preventDefault();
  intend(open);
};

/**
 * `shown` has the `rows`, the `dataset`, the `query`, the `camera`, the `current` episode, and the sets `selected`
 * and `seen`. `on` has `goTo(number)`, `judge(number, verdict)`, `select(number, isRange)` and `sortBy(key)`.
 */
export function drawTable(shown, on) {
  const { rows, dataset, query } = shown;
  const measures = Object.keys(MEASURES).filter((key) => dataset.measures.includes(key));
  const heading = (key, label, title = "") => {
    const order = query.descending === "true" ? "descending" : "ascending";
    return element(
      "th",
      { className: key in MEASURES ? `number ${key}` : key, ariaSort: key === query.sort ? order : null },
      element("button", { title, onclick: queued(() => on.sortBy(key)) }, label),
    );
  };
  redraw(byId("columns"), [
    element("th", { className: "pick" }),
    heading("episode", "Episode"),
    ...(dataset.has_names ? [heading("name", "Name")] : []),
    element("th", { className: "verdict" }),
    heading("score", "Findings", "Worst first"),
    heading("instruction", "Instruction"),
    ...measures.map((key) => heading(key, ...MEASURES[key])),
  ]);
  const names = shortNames(rows.map((row) => row.name));
  redraw(byId("rows"), rows.map((row) => line(row, { ...shown, measures, names }, on)));
}

const cell = (className, title, ...content) => element("td", { className, title }, ...content);

function line(row, { dataset, camera, current, selected, seen, measures, names }, on) {
  const number = row.episode;
  const kinds = [...new Set(row.flags.map((flag) => flag.kind))];
  const isBad = row.status === "bad"; // it has no measures, so its reason gets their room
  const isAsPacked = !isLeftOut(row) && !row.problem && !row.unsaved.length;
  const instruction = isAsPacked ? row.instruction : (row.edit.instruction ?? row.instruction);
  const words = isBad ? row.reason : instruction || row.reason;
  const name = names.get(row.name);
  const handle = handleOf(row) === row.name ? name : number;
  const width = name.length > LONG_NAME ? "long" : "";
  const select = (event) => {
    event.stopPropagation();
    intend(() => on.select(number, event.shiftKey));
  };
  const open = opensEpisode(() => on.goTo(number));
  const isSelecting = ({ target, shiftKey, ctrlKey, metaKey }) => !target.href && (shiftKey || ctrlKey || metaKey);
  const box = { role: "checkbox", ariaLabel: "Select", ariaChecked: selected.has(number), tabIndex: -1 };
  const made = element(
    "tr",
    {
      className: `${isLeftOut(row) ? "out" : ""} ${seen.has(number) ? "" : "unseen"}`,
      ariaCurrent: number === current ? "true" : null,
      ariaSelected: selected.has(number),
      onclick: (event) => (isSelecting(event) ? select(event) : open(event)),
    },
    element("td", { className: "pick", onclick: select }, element("button", box)),
    cell(`episode ${handle === name ? width : ""}`, row.name, element("a", { href: `#${number}` }, handle)),
    ...(dataset.has_names ? [cell(`name ${width}`, row.name, name)] : []),
    cell("verdict", "", ...verdictButtons(row.edit, (verdict) => intend(() => on.judge(number, verdict)))),
    cell(
      "score",
      row.problem || row.reason || row.flags.map((flag) => flag.message).join("\n"),
      ...statusBadges(row, kinds),
      ...tagBadges(row),
    ),
    Object.assign(cell("instruction", words, words), { colSpan: isBad ? 1 + measures.length : 1 }),
    ...(isBad ? [] : measures.map((key) => measureCell(key, row, kinds))),
  );
  // Before the measures, so that it keeps its place, and its frames, when their columns come.
  if (camera) made.querySelector(".instruction").after(stripCell(row, camera, dataset.source));
  Object.assign(made.dataset, { episode: number, keep: JSON.stringify(row.edit.keep) });
  return made;
}

function measureCell(key, row, kinds) {
  const standsOut = MEASURES[key][2].some((kind) => kinds.includes(kind));
  const value = FRACTIONS.has(key) ? row[key]?.toFixed(2) : row[key];
  const emphasis = standsOut ? "stands-out" : Number(value) === 0 ? "zero" : "";
  return cell(`number ${key} ${emphasis}`, "", isHashed(value) ? "another" : (value ?? ""));
}
