// The open episode: its heading, flags and edits, around the player.

import { badge, byId, count, counted, element, redraw, showFailure, spaced } from "./dom.js";
import { showRefusal } from "./edits.js";
import { intend } from "./intents.js";
import { handleOf, isHashed, ownName } from "./names.js";
import { Player } from "./player.js";
import { Plots } from "./plots.js";
import { Unreachable, get, inTurn } from "./server.js";
import { Subtasks } from "./subtasks.js";
import { opensEpisode, statusBadges, tagBadges } from "./table.js";
import { Timeline } from "./timeline.js";
import { Typing } from "./typing.js";

export class EpisodeView {
  number = null; // of the episode that is open, or is being loaded
  loading = null; // a promise, until that episode is shown
  source = null; // the key of the recordings that the table lists
  #answer = null; // has `row` and `identity`, and `recording` and `outcome` unless it cannot be played
  #edits;
  #on;
  #flag = -1;
  #plots = new Plots();
  typing = new Typing(this);
  player = new Player((step) => this.#showStep(step));
  timeline = new Timeline({
    intent: (action) => this.whenShown(action),
    seek: (step) => this.player.seek(step),
    keep: (end, step) => this.#keep((range) => range.with(end, step)),
    view: () => {
      this.subtasks.draw(this.shown);
      this.#loadPlots();
    },
  });

  /** `on` has `goTo(number)`, `opened()` and `drawn()`. */
  constructor(edits, on) {
    this.#edits = edits;
    this.#on = on;
    this.subtasks = new Subtasks(this, edits);
    const buttons = {
      "keep-from": () => this.keepFromCursor(),
      "keep-to": () => this.keepToCursor(),
      "keep-all": () => this.#keep(() => [0, null]),
      play: () => this.player.toggle(),
      enlarge: () => this.player.cameras.enlargeNext(),
      "show-columns": () => this.toggleColumns(),
      "zoom-in": () => this.timeline.zoom(0.5),
      "zoom-out": () => this.timeline.zoom(2),
    };
    for (const [id, action] of Object.entries(buttons)) byId(id).onclick = () => this.whenShown(action);
    byId("mark").onclick = () => this.subtasks.mark();
    byId("packed").onchange = () => this.#loadPlots();
  }

  /** The server's answer, with the edits that are not yet saved. */
  get shown() {
    return this.#answer && { ...this.#answer, row: this.#edits.applyTo(this.#answer.row) };
  }

  /** Adds an intent that acts on the episode which is open by then, once it is shown. */
  whenShown(action) {
    const act = () => void (this.#answer && action());
    intend(() => (this.loading ? this.loading.then(act) : act()));
  }

  /** Starts loading an episode. Null closes it. One that the user has left by its turn is skipped. */
  open(number) {
    if (number === this.number) return;
    this.number = number;
    this.player.open(null);
    if (number === null) {
      this.player.pause();
      return this.#show(null);
    }
    document.body.ariaBusy = true;
    const loading = inTurn(async () => {
      const answer = this.loading === loading && (await this.#ask(number));
      if (this.loading === loading) this.#show(answer);
    });
    this.loading = loading;
  }

  /** Asks for the open episode again. The caller has the server's turn. */
  async refresh(isRemeasured) {
    const { number } = this;
    if (number === null || this.loading) return;
    const answer = await this.#ask(number);
    if (number !== this.number || this.loading) return;
    this.update(answer);
    if (isRemeasured) this.reloadPictures();
  }

  /** Takes what became of the open episode, and leaves the cursor where it is. */
  update(answer) {
    if (this.loading || (answer && answer.row.episode !== this.number)) return;
    if (answer?.identity !== this.#answer.identity) return this.#show(answer);
    this.#answer = answer;
    this.draw();
    if (byId("packed").checked) this.#loadPlots();
  }

  reloadPictures() {
    if (this.loading || !this.#answer?.recording) return;
    this.player.reload(this.#answer.recording);
    this.#loadPlots();
  }

  /** Gives null if the episode cannot be had, so that no key acts on another in its place. */
  async #ask(number) {
    try {
      const answer = await get(`episodes/${number}`);
      if (answer.source === this.source) return answer;
      showFailure("The source has changed since the table was shown, so the keys that were waiting edit no other episode.");
    } catch (error) {
      if (error instanceof Unreachable) throw error;
      showFailure(error.message);
    }
    return null;
  }

  #show(answer) {
    this.#answer = answer;
    this.number = answer?.row.episode ?? null;
    this.loading = null;
    if (this.#flag >= 0) this.#plots.focus(null); // that dimension was the last episode's concern
    this.#flag = -1;
    document.body.ariaBusy = false;
    document.body.classList.toggle("watching", answer !== null);
    byId("episode").hidden = !answer;
    byId("player").hidden = !answer?.recording;
    if (answer?.recording) this.timeline.open(answer.recording.steps);
    this.player.open(answer?.recording ?? null);
    this.draw();
    this.#on.opened();
  }

  /**
   * Gives a function that saves a text of this field as a change to the edit that is shown now.
   * If someone else changes that edit in the meantime, the server refuses.
   */
  saverFor({ id }) {
    const shown = this.shown;
    if (!shown) return null;
    if (id === "subtask") return this.subtasks.saver();
    if (id === "instruction") {
      const own = ownInstruction(shown);
      return (text) => this.#edits.change(shown, { instruction: ["", own].includes(text.trim()) ? null : text.trim() });
    }
    return (text) => {
      const digits = text.normalize("NFKC").trim();
      if (!shown.recording) return showRefusal(shown.row.episode, `step ${text}`, "Its steps cannot be read.");
      if (!/^\d*$/.test(digits)) return showRefusal(shown.row.episode, `step ${text}`, "A step is a whole number.");
      const step = digits ? Number(digits) : null;
      this.#keep(([start, stop]) => (id === "keep-start" ? [step ?? 0, stop] : [start, step]), shown);
    };
  }

  toggleColumns() {
    byId("show-columns").ariaPressed = byId("show-columns").ariaPressed !== "true";
    this.player.cameras.shrink();
    this.#loadPlots();
  }

  keepFromCursor() {
    const start = this.player.step;
    this.#keep(([, stop]) => [start, stop > start ? stop : null]);
  }

  keepToCursor() {
    const stop = this.player.step + 1;
    this.#keep(([start]) => [start < stop ? start : 0, stop]);
  }

  nextFlag() {
    const flags = this.shown.row.flags;
    if (flags.length) this.#goToFlag((this.#flag + 1) % flags.length);
  }

  /** `choose` makes the new range from the present one. A stop of null is the episode's end. */
  #keep(choose, shown = this.shown) {
    if (!shown.recording) return;
    const [start, stop] = choose(shown.row.edit.keep ?? [0, null]);
    const end = stop === null || stop >= shown.recording.steps ? null : stop;
    this.#edits.change(shown, { keep: start === 0 && end === null ? null : [start, end] });
  }

  async #goToFlag(index) {
    const { start, feature, dimension } = this.shown.row.flags[(this.#flag = index)];
    if (start !== null) this.player.seek(start);
    if (feature && this.shown.outcome?.is_changed && !byId("packed").checked) {
      byId("packed").checked = true; // a flag counts the dimensions that the transforms leave
      await this.#loadPlots();
    }
    this.#plots.focus(dimension === null ? null : feature, dimension);
  }

  async #loadPlots() {
    if (!this.shown?.recording) return;
    const packed = byId("packed").checked && this.shown.outcome.is_changed;
    await this.#plots.load(this.#answer.row.episode, this.timeline.view, packed);
  }

  #showStep(step) {
    const { steps, fps, instructions } = this.#answer.recording;
    const time = fps ? ` · ${(step / fps).toFixed(2)} s` : "";
    byId("position").textContent = `step ${step} / ${steps - 1}${time}`;
    const said = instructions.length > 1 ? instructions.findLast(({ start }) => start <= step).text : "";
    if (byId("said").textContent !== said) byId("said").textContent = said;
    this.timeline.show(step);
    this.subtasks.show(step);
    this.#plots.show(step);
  }

  draw() {
    this.#on.drawn();
    this.subtasks.draw(this.shown);
    if (!this.#answer) return;
    const { row, recording, outcome } = this.shown;
    byId("title").replaceChildren(...titleOf(row));
    byId("status").replaceChildren(...statusBadges(row), ...tagBadges(row));
    byId("outcome").textContent = recording ? describe(this.shown) : "Its steps cannot be read";
    const reason = outcome?.problem || (row.reason && !row.edit.drop ? `Left out: ${row.reason}` : "");
    byId("reason").textContent = reason;
    byId("reason").hidden = !reason;
    byId("reason").className = row.status === "bad" || outcome?.problem ? "" : "harmless";
    redraw(byId("flags"), row.flags.map((flag, index) => this.#flagLine(flag, index)));
    this.#drawEditor();
    if (!recording) return;
    byId("packed-choice").hidden = !outcome.is_changed;
    byId("unsampled-key").hidden = !outcome.unsampled.length;
    const stretches = (ranges, kind, title) => ranges.map(([start, stop]) => ({ start, stop, kind, title }));
    const flagged = row.flags.filter((flag) => flag.start !== null);
    const [idleAtStart, idleAtEnd] = recording.idle;
    this.timeline.mark(
      [
        ...stretches([[0, idleAtStart]], "idle", `The robot stands still for the first ${counted(idleAtStart, "step")}`),
        ...stretches([[recording.steps - idleAtEnd, recording.steps]], "idle", `The robot stands still for the last ${counted(idleAtEnd, "step")}`),
        ...flagged.map(({ start, stop, message }) => ({ start, stop, kind: "flagged", title: message })),
        ...stretches(outcome.cut, "cut", "Cut by the transforms"),
        ...stretches(outcome.unsampled, "unsampled", "Kept, but no sample starts here"),
      ],
      row.edit.keep ?? [0, null],
    );
  }

  #flagLine({ kind, message, other }, index) {
    const { identity } = this.#answer;
    const onclick = () => this.whenShown(() => this.#answer.identity === identity && this.#goToFlag(index));
    const link = { href: `#${other}`, onclick: opensEpisode(() => this.#on.goTo(other)) };
    const links = other === null ? [] : [element("a", link, isHashed(other) ? "Open it" : `Open episode ${other}`)];
    return element("li", {}, element("button", { onclick }, badge(spaced(kind), "flag"), " ", message), ...links);
  }

  #drawEditor() {
    const { row, recording } = this.shown;
    const { drop, keep, instruction } = row.edit;
    const fill = (id, setting, edited, own = "") => {
      if (this.typing.field !== byId(id)) byId(id).value = edited ?? own;
      byId(id).classList.toggle("changed", edited !== null);
      byId(id).classList.toggle("unsaved", row.unsaved.includes(setting));
    };
    fill("instruction", "instruction", instruction, ownInstruction(this.shown));
    fill("keep-start", "keep", keep?.[0] || null);
    fill("keep-stop", "keep", keep?.[1] ?? null);
    const varies = recording?.instructions.length > 1;
    const usual = varies
      ? "The instruction changes along the episode. A text here replaces them all."
      : ownInstruction(this.shown) || "Write an instruction";
    byId("instruction").placeholder = instruction === "" ? "The edit leaves it without an instruction" : usual;
    byId("keep-stop").placeholder = recording?.steps ?? "";
    for (const id of ["keep-start", "keep-stop", "keep-from", "keep-to"]) byId(id).ariaDisabled = !recording;
    byId("keep-all").ariaDisabled = !keep || !recording;
    byId("drop").ariaPressed = drop;
    byId("drop").firstChild.firstChild.data = drop ? "Restore" : "Drop";
    byId("episode").classList.toggle("dropped", drop);
  }
}

/** Makes the parts of an episode's heading. Its name is apart, to lose its start if there is no room. */
function titleOf(row) {
  const name = element("span", { title: row.name }, element("bdi", {}, row.name));
  if (handleOf(row) === row.name) return ["Episode ", name];
  return ownName(row) ? [`Episode ${row.episode}: `, name] : [`Episode ${row.episode}`];
}

/** Gives the source's instruction, if the whole episode has one. */
function ownInstruction({ recording }) {
  return recording?.instructions.length === 1 ? recording.instructions[0].text : "";
}

function describe({ row, recording, outcome }) {
  const rate = ({ fps }) => (fps ? ` at ${+fps.toFixed(2)} Hz` : " at an unknown rate");
  const recorded = `${count(recording.steps)} steps${rate(recording)}`;
  const isLeftOut = row.edit.drop || ["bad", "excluded", "failed"].includes(row.status);
  if (outcome.problem || isLeftOut || row.unsaved.length) return recorded;
  if (!outcome.steps) return `${recorded}; the transforms drop it`;
  if (outcome.fps !== recording.fps) return `${recorded}; ${count(outcome.steps)} packed${rate(outcome)}`;
  return outcome.steps === recording.steps ? recorded : `${recorded}; ${count(outcome.steps)} packed`;
}
