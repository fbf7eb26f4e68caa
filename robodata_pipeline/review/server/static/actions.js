// What the user can do that concerns both the list and the open episode: going about, judging and undoing.

import { putEpisodeInAddress } from "./address.js";
import { byId } from "./dom.js";
import { intend } from "./intents.js";
import { withVerdict } from "./verdicts.js";

export class Actions {
  #edits;
  #list;
  #view;

  constructor(edits, list, view) {
    this.#edits = edits;
    this.#list = list;
    this.#view = view;
  }

  /** Opens an episode, or with null only the list. Later intents need not wait for it to load. */
  goTo(number, how = "pushState") {
    if (number !== this.#view.number || how !== "pushState") putEpisodeInAddress(number, how);
    if (number !== null) this.#list.pointAt(number);
    this.#view.open(number);
  }

  async goToNeighbour(direction) {
    const number = await this.#list.neighbour(direction);
    if (number !== undefined) this.goTo(number, this.#view.number === null ? "pushState" : "replaceState");
  }

  judge(number, verdict) {
    this.#change(number, (edit) => withVerdict(edit, verdict));
  }

  toggleDrop(number) {
    this.#change(number, ({ drop }) => ({ drop: !drop }));
  }

  /** Puts the cursor in the field for the instruction of the selected episodes, or else of one episode. */
  editInstruction() {
    const [list, view] = [this.#list, this.#view];
    if (view.number === null && !list.selection.isEmpty) return byId("reword-all").focus();
    intend(async () => {
      if (view.number === null) await (list.current === null ? this.goToNeighbour(1) : this.goTo(list.current));
    });
    view.typing.start(byId("instruction"));
  }

  /** Undoes or redoes, and shows the episode that this changed, if it was only one. */
  travel(direction) {
    const numbers = this.#edits[direction]();
    this.#list.selection.tell("");
    if (numbers.length !== 1) return;
    if (this.#view.number === null) this.#list.pointAt(numbers[0]);
    else this.goTo(numbers[0]);
  }

  /** Changes the open episode, or one on the list's page, by the settings that `settingsFor` makes of its edit. */
  #change(number, settingsFor) {
    const isOpen = this.#view.shown?.row.episode === number;
    const shown = isOpen ? this.#view.shown : { row: this.#list.row(number), identity: this.#list.source };
    if (!shown.row) return;
    this.#edits.change(shown, settingsFor(shown.row.edit));
    this.#list.seen.add(number);
  }
}
