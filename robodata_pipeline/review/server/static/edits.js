// Saves edits one after the other, and remembers them for undo and redo.

import { byId, post, showProblem } from "./dom.js";

export class Edits {
  dataset = null; // its id
  #done = []; // each has `episode`, and the settings that changed as `before` and `after`
  #undone = [];
  #queue = Promise.resolve();
  #waiting = 0;
  #onSaved;
  #onRefused;

  /** `onSaved` gets the server's answer, and whether to go to that episode. */
  constructor(onSaved, onRefused) {
    this.#onSaved = onSaved;
    this.#onRefused = onRefused;
    byId("undo").onclick = () => this.undo();
    byId("redo").onclick = () => this.redo();
    addEventListener("beforeunload", (event) => this.isSaving && event.preventDefault());
  }

  get isSaving() {
    return this.#waiting > 0;
  }

  /** `choose` gets the edit of `row` once earlier saves are through, and gives new settings. */
  change(row, choose) {
    this.#enqueue(async () => {
      const after = choose(row.edit);
      const before = Object.fromEntries(Object.keys(after).map((key) => [key, row.edit[key]]));
      if (JSON.stringify(before) === JSON.stringify(after)) return;
      row.edit = await this.#save({ episode: row.episode, before, after }, false);
      this.#done.push({ episode: row.episode, before, after });
      this.#undone = [];
    });
  }

  undo() {
    this.#enqueue(() => this.#reverse(this.#done, this.#undone));
  }

  redo() {
    this.#enqueue(() => this.#reverse(this.#undone, this.#done));
  }

  async #reverse(from, to) {
    if (!from.length) return;
    const { episode, before, after } = from.pop();
    const reversed = { episode, before: after, after: before };
    await this.#save(reversed, true);
    to.push(reversed);
  }

  /** The server refuses unless the file still holds `before`, so no change by hand is lost. */
  async #save({ episode, before, after }, goesThere) {
    const saved = await post(`episodes/${episode}/edit`, { dataset: this.dataset, before, after });
    showProblem("");
    this.#onSaved(saved, goesThere);
    return saved.episode.row.edit;
  }

  #enqueue(work) {
    this.#waiting++;
    this.#queue = this.#queue
      .then(work)
      .catch((error) => {
        showProblem(`Not saved: ${error.message}`);
        this.#onRefused();
      })
      .finally(() => {
        this.#waiting--;
        byId("undo").disabled = !this.#done.length;
        byId("redo").disabled = !this.#undone.length;
      });
  }
}
