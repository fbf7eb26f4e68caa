// The user's edits: shown at once, marked as unsaved until the server has them, and kept for undo.
// A change has `episode`, its `identity`, and the settings that it changes as `before` and `after`.
// A batch is a list of changes that are saved, refused and undone together.

import { counted, showFailure } from "./dom.js";
import { Unreachable, inTurn, post } from "./server.js";

export class Edits {
  unsaved = []; // batches, oldest first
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
    for (const batch of JSON.parse(sessionStorage.getItem(this.#storedAs)) ?? []) this.#send(batch, this.done);
  }

  /** Gives a row of the server's as it will be, with the names of its `unsaved` settings. */
  applyTo(row) {
    const changes = this.unsaved.flatMap((batch) => batch.filter(({ episode }) => episode === row.episode));
    const settings = Object.assign({}, ...changes.map(({ after }) => after));
    const edit = { ...row.edit, ...settings };
    const isRestored = row.status === "dropped" && row.edit.drop && !edit.drop;
    const restored = isRestored ? { status: "train", reason: "" } : {};
    return { ...row, ...restored, edit, unsaved: Object.keys(settings) };
  }

  /** Gives these settings to an episode, whose `row` is as the user saw it. */
  change({ row, identity }, after) {
    this.changeAll([{ row, identity, after }]);
  }

  /** Gives each of several episodes the settings in its `after`, as one step to undo. Counts those that change. */
  changeAll(wanted) {
    const changes = wanted.map(({ row, identity, after }) => {
      const before = Object.fromEntries(Object.keys(after).map((key) => [key, row.edit[key]]));
      return { episode: row.episode, identity, before, after };
    });
    const batch = changes.filter(({ before, after }) => JSON.stringify(before) !== JSON.stringify(after));
    if (!batch.length) return 0;
    this.undone = [];
    this.#send(batch, this.done);
    return batch.length;
  }

  /** Like `redo`, it gives the numbers of the episodes that it changed. */
  undo() {
    return this.#reverse(this.done, this.undone);
  }

  redo() {
    return this.#reverse(this.undone, this.done);
  }

  #reverse(from, to) {
    const batch = from.pop() ?? [];
    if (batch.length) this.#send(batch.map((change) => ({ ...change, before: change.after, after: change.before })), to);
    return batch.map(({ episode }) => episode);
  }

  /**
   * The server refuses unless the file holds `before` or `after`. So no change by hand is lost, and
   * it does no harm to send a change twice. A refused one stays in the history, so that what Z
   * undoes does not depend on how soon the refusal came.
   */
  #send(batch, history) {
    history.push(batch);
    this.#setUnsaved([...this.unsaved, batch]);
    inTurn(async () => {
      const answer = await post("edits", { changes: batch }).catch((error) => {
        if (error instanceof Unreachable) throw error;
        const others = batch.length > 1 ? ` and ${counted(batch.length - 1, "other")}` : "";
        showRefusal(`${batch[0].episode}${others}`, inWords(batch[0].after), error.message);
        this.#on.refused();
      });
      if (answer) await this.#on.saved(answer);
      this.#setUnsaved(this.unsaved.slice(1));
    });
  }

  #setUnsaved(batches) {
    this.unsaved = batches;
    try {
      sessionStorage.setItem(this.#storedAs, JSON.stringify(batches));
    } catch {
      sessionStorage.removeItem(this.#storedAs); // over the tab's 5 MB: they are saved all the same, but survive no reload
    }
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
