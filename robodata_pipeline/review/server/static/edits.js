// The user's edits: shown at once, marked as unsaved until the server has them, and kept for undo.
// A change has `episode`, its `identity`, and the settings that it changes as `before` and `after`.

import { showFailure } from "./dom.js";
import { Unreachable, inTurn, post } from "./server.js";

export class Edits {
  unsaved = []; // changes, oldest first
  done = [];
  undone = [];
  #storedAs;
  #on;

  /** `on` has `changed()`, `saved(answer)` and `refused()`. */
  constructor(on) {
    this.#on = on;
  }

  /** Takes up what was unsaved when this tab was reloaded, or went to a restarted server. */
  resume(datasetId) {
    this.#storedAs = `unsaved ${datasetId}`;
    for (const change of JSON.parse(sessionStorage.getItem(this.#storedAs)) ?? []) this.#send(change, this.done);
  }

  /** Gives a row of the server's as it will be, with the names of its `unsaved` settings. */
  applyTo(row) {
    const changes = this.unsaved.filter(({ episode }) => episode === row.episode);
    const settings = Object.assign({}, ...changes.map(({ after }) => after));
    const edit = { ...row.edit, ...settings };
    const isRestored = row.status === "dropped" && row.edit.drop && !edit.drop;
    const restored = isRestored ? { status: "train", reason: "" } : {};
    return { ...row, ...restored, edit, unsaved: Object.keys(settings) };
  }

  /** Gives these settings to an episode, whose `row` is as the user saw it. */
  change({ row, identity }, after) {
    const before = Object.fromEntries(Object.keys(after).map((key) => [key, row.edit[key]]));
    if (JSON.stringify(before) === JSON.stringify(after)) return;
    this.undone = [];
    this.#send({ episode: row.episode, identity, before, after }, this.done);
  }

  /** Like `redo`, it gives the number of the episode that it changed, if any. */
  undo() {
    return this.#reverse(this.done, this.undone);
  }

  redo() {
    return this.#reverse(this.undone, this.done);
  }

  #reverse(from, to) {
    const change = from.pop();
    if (change) this.#send({ ...change, before: change.after, after: change.before }, to);
    return change?.episode;
  }

  /**
   * The server refuses unless the file holds `before` or `after`. So no change by hand is lost, and
   * it does no harm to send a change twice. A refused one stays in the history, so that what Z
   * undoes does not depend on how soon the refusal came.
   */
  #send(change, history) {
    history.push(change);
    this.#setUnsaved([...this.unsaved, change]);
    inTurn(async () => {
      const answer = await post(`episodes/${change.episode}/edit`, change).catch((error) => {
        if (error instanceof Unreachable) throw error;
        showRefusal(change.episode, inWords(change.after), error.message);
        this.#on.refused();
      });
      if (answer) this.#on.saved(answer);
      this.#setUnsaved(this.unsaved.slice(1));
    });
  }

  #setUnsaved(changes) {
    this.unsaved = changes;
    sessionStorage.setItem(this.#storedAs, JSON.stringify(changes));
    this.#on.changed();
  }
}

/** It quotes the edit, so that a sentence need not be typed again. */
export function showRefusal(episode, edit, reason) {
  showFailure(`Not saved: episode ${episode}, ${edit}.\n${reason}`);
}

function inWords(settings) {
  return Object.entries(settings).map(([name, value]) => `${name}: ${JSON.stringify(value)}`).join(", ");
}
