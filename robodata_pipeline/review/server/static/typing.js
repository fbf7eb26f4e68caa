// Typing in an episode's fields. From the moment that a field gets the cursor its text is a draft,
// which belongs to the episode and the edit that were shown then.
//
// After J and E the next episode's text may not have come yet. Until it has, the cursor is in a
// stand-in field, and what is typed there becomes intents, which edit the real field in their turn.

import { byId } from "./dom.js";
import { intend, intents, isBusy } from "./intents.js";
import { insertText, pressKey } from "./text.js";

const FIELDS = ["instruction", "keep-start", "keep-stop", "subtask"].map(byId);
const standIn = byId("stand-in");

export class Typing {
  #draft = null; // has `field`, the `text` that it began with, and `save(text)`
  #awaited; // the field that the stand-in stands for
  #composition = null; // the event that began it, while an input method is at work
  #isHandingOver = false;
  #view;

  /** `view` has `loading`, `saverFor(field)` and `draw()`. */
  constructor(view) {
    this.#view = view;
    for (const field of FIELDS) field.onfocus = () => this.#onFocus(field);
    for (const field of [...FIELDS, standIn]) {
      // A field is still the active one if the user has only gone to another window.
      field.onblur = () => this.#isHandingOver || document.activeElement === field || this.#end(true);
      field.onkeydown = (event) => this.#onKey(event);
    }
    standIn.onbeforeinput = ({ inputType, data }) => {
      if (inputType.startsWith("insert") && !inputType.includes("Composition")) this.#insert(data);
    };
    standIn.addEventListener("compositionstart", (event) => (this.#composition = event));
    standIn.addEventListener("compositionend", ({ data }) => {
      const ended = this.#composition;
      this.#insert(data);
      // In Korean, the key that ends one syllable begins the next.
      setTimeout(() => {
        if (this.#composition === ended) this.#composition = null;
        this.#handOver();
      });
    });
    intents.addEventListener("idle", () => this.#handOver());
  }

  /** The field that has a draft, which nothing but the user may change. */
  get field() {
    return this.#draft?.field;
  }

  get hasUnsavedText() {
    return this.#draft !== null && this.#draft.field.value !== this.#draft.text;
  }

  /** From now on keys are text for this field, of whichever episode is open by then. */
  start(field, selectsAll = true) {
    standIn.value = "";
    standIn.focus();
    this.#awaited = field;
    intend(async () => {
      await this.#view.loading;
      this.#begin(field);
      field.setSelectionRange(selectsAll ? 0 : field.value.length, field.value.length);
    });
  }

  #begin(field) {
    const save = this.#view.saverFor(field);
    this.#draft = save ? { field, text: field.value, save } : null;
  }

  #end(saves) {
    intend(() => {
      const draft = saves && this.hasUnsavedText && this.#draft;
      this.#draft = null;
      if (draft) draft.save(draft.field.value);
      this.#view.draw();
    });
  }

  #onFocus(field) {
    if (this.#isHandingOver) return;
    if (isBusy() || this.#view.loading) this.start(field, field !== FIELDS[0]);
    else if (this.field !== field) this.#begin(field);
  }

  #onKey(event) {
    const { key, target, shiftKey } = event;
    if (event.isComposing || event.keyCode === 229) return; // the key is the input method's
    if (key === "Escape") this.#end(false);
    if (key === "Escape" || key === "Enter") return target.blur();
    if (target !== standIn) return;
    if (key !== "Tab") return void intend(() => this.field && pressKey(this.field, event));
    event.preventDefault();
    standIn.blur();
    const next = FIELDS[FIELDS.indexOf(this.#awaited) + (shiftKey ? -1 : 1)];
    if (next?.closest(".bar") === this.#awaited.closest(".bar")) this.start(next);
  }

  #insert(text) {
    intend(() => this.field && text && insertText(this.field, text));
  }

  /** Moves the cursor to the real field, unless that would cut a composed character in two. */
  #handOver() {
    if (document.activeElement !== standIn || !this.field || this.#composition || isBusy()) return;
    this.#isHandingOver = true;
    this.field.focus();
    this.#isHandingOver = false;
    this.#view.draw();
  }
}
