// The episodes that are selected in the list, on any of its pages, and the bar that edits them all at once.

import { byId, count, counted, endsTyping } from "./dom.js";
import { intend, queued } from "./intents.js";
import { get, inTurn, post } from "./server.js";
import { withVerdict } from "./verdicts.js";

const NUMBER = /^[-+]?(0|[1-9]\d{0,14})(\.\d+)?$/; // `007` stays text, as in the edits file

export class Selection {
  numbers = new Set();
  #anchor = null; // the episode at which a range begins
  #isAdding = false; // whether it waits for the server to name the episodes of a range
  #list;
  #edits;

  /** `list` has `query`, `source` and `draw()`. */
  constructor(list, edits) {
    this.#list = list;
    this.#edits = edits;
    const buttons = {
      "select-all": () => this.selectAll(),
      "select-none": () => this.clear(),
      "all-succeeded": () => this.judge(true),
      "all-failed": () => this.judge(false),
      "drop-all": () => this.#change("Dropped", () => ({ drop: true })),
      "restore-all": () => this.#change("Restored", () => ({ drop: false })),
      "trim-all": () => this.#trimIdleStarts(),
    };
    for (const [id, action] of Object.entries(buttons)) byId(id).onclick = queued(action);
    onEnter(byId("reword-all"), (text) => this.#change("Reworded", () => ({ instruction: text || null })));
    onEnter(byId("tag-all"), (text) => text && this.#tag(text));
  }

  get isEmpty() {
    return !this.numbers.size && !this.#isAdding;
  }

  /** Selects an episode or lets go of it. With `isRange`, selects all from the last such episode to this one. */
  async toggle(number, isRange = false) {
    if (isRange && this.#anchor !== null) await this.#add({ first: this.#anchor, last: number });
    else if (!this.numbers.delete(number)) this.numbers.add(number);
    this.#anchor = number;
    this.tell("");
  }

  async selectAll() {
    await this.#add({});
    this.tell("");
  }

  clear() {
    if (!this.numbers.size) return;
    this.numbers.clear();
    this.#anchor = null;
    this.tell("");
  }

  judge(success) {
    return this.#change("Marked", ({ edit }) => withVerdict(edit, success));
  }

  /** Drops the selected episodes, or restores them if all are dropped. */
  async toggleDrop() {
    const rows = await this.#rows();
    const drop = rows.some(({ edit }) => !edit.drop);
    await this.#change(drop ? "Dropped" : "Restored", () => ({ drop }), rows);
  }

  /** `total` is how many episodes pass the filters. */
  draw(total) {
    byId("bulk").hidden = this.isEmpty;
    byId("selected").textContent = `${count(this.numbers.size)} selected`;
    byId("select-all").hidden = total < 2;
    byId("select-all").textContent = `Select all ${count(total)}`;
  }

  async #add(range) {
    this.#isAdding = true;
    byId("bulk").hidden = false; // so that E finds its field, however soon it follows
    const asked = inTurn(() => get("numbers", { ...this.#list.query, ...range }));
    const { numbers } = await asked.finally(() => (this.#isAdding = false));
    for (const number of numbers) this.numbers.add(number);
  }

  /** Takes `name: value`. A name alone means true, and one with a colon but no value takes the tag off. */
  #tag(text) {
    const [, name, value = "true"] = text.match(/^(.[^:=]*?)\s*(?:[:=]\s*(.*))?$/s);
    return this.#change(value ? "Tagged" : "Untagged", ({ edit }) => {
      const others = Object.entries(edit.tags).filter(([other]) => other !== name);
      return { tags: value ? { ...edit.tags, [name]: tagValue(value) } : Object.fromEntries(others) };
    });
  }

  async #trimIdleStarts() {
    this.tell("Finding where each starts to move…");
    const rows = await this.#rows({ finds_idle: true });
    const moving = rows.filter((row) => row.moves_from !== null);
    const trimmed = ({ edit, moves_from }) => (moves_from ? { keep: [moves_from, edit.keep?.[1] ?? null] } : {});
    await this.#change("Trimmed", trimmed, moving);
    const others = rows.length - moving.length;
    if (others) byId("bulk-done").append(` Left ${count(others)} with no motion, or no steps that can be read.`);
  }

  #rows(options = {}) {
    return inTurn(() => post("selection", { episodes: [...this.numbers], ...options }));
  }

  /** Gives each selected episode the settings that `settingsFor` makes of its row, as one step to undo. */
  async #change(verb, settingsFor, knownRows = null) {
    const identity = this.#list.source;
    const rows = knownRows ?? (await this.#rows());
    const changed = this.#edits.changeAll(rows.map((row) => ({ row, identity, after: settingsFor(row) })));
    const others = rows.length - changed;
    this.tell(`${verb} ${counted(changed, "episode")}${others ? `; ${count(others)} needed no change` : ""}.`);
  }

  /** Says what became of the latest edit of the selected episodes, and draws the list again. */
  tell(text) {
    byId("bulk-done").textContent = text;
    this.#list.draw();
  }
}

function tagValue(text) {
  if (/^(true|false)$/i.test(text)) return text.toLowerCase() === "true";
  return NUMBER.test(text) ? Number(text) : text.replace(/^(["'])(.*)\1$/s, "$2");
}

/** Has Enter pass a field's text to `action`, and Esc leave the field. Both empty it. */
function onEnter(field, action) {
  field.onkeydown = (event) => {
    if (!endsTyping(event)) return;
    const text = field.value.trim();
    if (event.key === "Enter") intend(() => action(text));
    field.value = "";
    field.blur();
  };
}
