// The lane of subtasks under the scrubber, and the field that names them.

import { labelledBand, stepAt } from "./chart.js";
import { byId, clamp, element } from "./dom.js";
import { isBusy } from "./intents.js";
import { gapAround, stopOf, subtaskAt, subtaskNear, withEnd, withName, withSubtask } from "./segments.js";

const LEAST_DRAG = 4; // pixels; less is a click
const lane = byId("subtasks");
const field = byId("subtask");

export class Subtasks {
  #shown = null; // the episode, as EpisodeView shows it
  #preview = null; // the segments as a drag, or a subtask that has no name yet, would leave them
  #target = null; // what the field will name next: a segment's position `at`, or a new `range`
  #typed = new Set(); // names, which the server may not have yet
  #view;
  #edits;

  /** `view` is the EpisodeView. */
  constructor(view, edits) {
    this.#view = view;
    this.#edits = edits;
    lane.onpointerdown = (event) => event.button === 0 && this.#press(event);
    lane.onmousedown = (event) => event.preventDefault(); // which would take the cursor from the field
  }

  get #segments() {
    return this.#shown?.row.edit.segments ?? [];
  }

  /** Begins a subtask at the cursor, and asks for its name. */
  mark() {
    this.#askName(() => ({ range: [this.#view.player.step, this.#shown.recording.steps] }));
  }

  rename() {
    this.#askName(() => null);
  }

  /** Moves the start (`end` 0) or the stop (1) of the subtask at the cursor, or the nearest, to the cursor. */
  moveEnd(end) {
    const { step } = this.#view.player;
    const at = subtaskNear(this.#segments, step, end);
    if (at >= 0 && this.#shown) this.#save(withEnd(this.#segments, at, end, step + end, this.#shown.recording.steps));
  }

  /** Deletes a segment's subtask, or else the segment that has only other keys. */
  remove(at = subtaskAt(this.#segments, this.#view.player.step)) {
    if (at >= 0) this.#save("subtask" in this.#segments[at] ? withName(this.#segments, at, "") : this.#segments.toSpliced(at, 1));
  }

  /** Gives a function that saves the field's text, as the name of the subtask that is meant now. */
  saver() {
    const [shown, segments, { step }] = [this.#shown, this.#segments, this.#view.player];
    if (!shown) return null;
    this.#view.player.pause();
    const { at = subtaskAt(segments, step), range } = this.#target ?? {};
    const added = range ?? (at < 0 && [step, shown.recording.steps]);
    const named = (name) => (added ? withSubtask(segments, added, name) : withName(segments, at, name));
    this.#target = null;
    field.value = added ? "" : (segments[at].subtask ?? "");
    this.#preview = added ? named("") : null;
    this.#drawLane();
    return (text) => {
      const name = text.trim();
      if (name) this.#typed.add(name);
      if (name || !added) this.#edits.change(shown, { segments: named(name) });
    };
  }

  draw(shown) {
    if (shown?.identity !== this.#shown?.identity) lane.onpointermove = null;
    this.#shown = shown?.recording ? shown : null;
    if (!this.#shown) return;
    if (this.#view.typing.field !== field && !lane.onpointermove) this.#preview = null;
    const names = new Set([...this.#typed, ...shown.subtasks.names]);
    if (this.#view.typing.field !== field) {
      byId("subtask-names").replaceChildren(...[...names].map((value) => element("option", { value })));
    }
    field.classList.toggle("unsaved", shown.row.unsaved.includes("segments"));
    byId("subtasks-advice").hidden = !shown.subtasks.need_a_column || !this.#segments.some((segment) => "subtask" in segment);
    this.#drawLane();
    this.show(this.#view.player.step);
  }

  /** Shows the name of the subtask at this step in the field. */
  show(step) {
    if (this.#view.typing.field !== field) field.value = this.#segments[subtaskAt(this.#segments, step)]?.subtask ?? "";
  }

  /** The field takes the cursor at once, so that the next keys are text. `choose` gives its target in its turn. */
  #askName(choose) {
    if (!this.#shown && !isBusy() && !this.#view.loading) return;
    document.activeElement.blur();
    this.#view.whenShown(() => (this.#target = this.#shown && choose()));
    this.#view.typing.start(field);
  }

  #save(segments) {
    this.#edits.change(this.#shown, { segments });
  }

  /** A drag resizes a segment by its grip, or else spans a new subtask. A click names one. */
  #press(pressed) {
    const [shown, segments] = [this.#shown, this.#segments];
    const isTyping = this.#view.typing.field;
    document.activeElement.blur(); // saves that text, which may change the lane under the pointer
    if (!shown || isTyping || this.#view.loading) return;
    const { steps } = shown.recording;
    const step = (event) => stepAt(event, lane, this.#view.timeline.view);
    const at = Number(pressed.target.closest(".stretch")?.dataset.at ?? -1);
    const end = ["grip start", "grip stop"].indexOf(pressed.target.className);
    if (pressed.target.matches("button")) return this.#view.whenShown(() => this.#segments === segments && this.remove(at));
    const anchor = Math.min(Math.floor(step(pressed)), steps - 1);
    const gap = gapAround(segments, anchor, steps);
    let range = at < 0 && subtaskAt(segments, anchor) < 0 ? gap : null;
    lane.setPointerCapture(pressed.pointerId);
    lane.onpointermove = (event) => {
      if (!this.#preview && Math.abs(event.clientX - pressed.clientX) < LEAST_DRAG) return;
      const reached = Math.round(step(event));
      if (end >= 0) this.#preview = withEnd(segments, at, end, reached, steps);
      else if (range) {
        range = [Math.min(anchor, reached), Math.max(anchor + 1, reached)].map((side) => clamp(side, ...gap));
        this.#preview = withSubtask(segments, range, "");
      }
      this.#view.player.seek(end === 0 || reached <= anchor ? reached : reached - 1);
      this.#drawLane();
    };
    lane.onlostpointercapture = () => {
      if (!lane.onpointermove) return; // another episode has been opened since
      const resized = end >= 0 && this.#preview;
      lane.onpointermove = this.#preview = null;
      if (resized) this.#edits.change(shown, { segments: resized });
      else if (range || at >= 0) this.#askName(() => (range ? { range } : { at }));
      if (!resized && !range) this.#view.player.seek(anchor);
    };
  }

  /** Segments that overlap, as those written by hand may, are drawn under one another. */
  #drawLane() {
    const rows = [];
    const bands = (this.#preview ?? this.#segments).map((segment, at) => {
      const stretch = { start: segment.steps[0], stop: Math.min(stopOf(segment), this.#shown.recording.steps), label: labelOf(segment) };
      const isFree = (row) => row.every(({ start, stop }) => stop <= stretch.start || start >= stretch.stop);
      if (!rows.some(isFree)) rows.push([]);
      const row = rows.findIndex(isFree);
      rows[row].push(stretch);
      const grips = ["start", "stop"].map((end) => element("i", { className: `grip ${end}` }));
      const remove = element("button", { tabIndex: -1, title: "Delete", ariaLabel: "Delete the segment" }, "×");
      const band = labelledBand(stretch, this.#view.timeline.view, remove, ...grips);
      band.dataset.at = at;
      band.style.setProperty("--row", row);
      return band;
    });
    lane.style.setProperty("--rows", Math.max(rows.length, 1));
    lane.replaceChildren(...bands);
  }
}

/** Puts a segment's labels into words, as in "grasp · mistake · force: 2". */
function labelOf({ steps, subtask, ...others }) {
  const words = Object.entries(others).map(([key, value]) => (value === true ? key : `${key}: ${value}`));
  return [...(subtask === undefined ? [] : [subtask === "" ? "…" : subtask]), ...words].join(" · ");
}
