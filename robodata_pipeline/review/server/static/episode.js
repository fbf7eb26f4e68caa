// The open episode: its heading, flags and edits, around the player.

import { badge, byId, count, element, get, latestOnly, spaced } from "./dom.js";
import { Player } from "./player.js";
import { Plots } from "./plots.js";
import { statusBadges } from "./table.js";
import { Timeline } from "./timeline.js";

export class EpisodeView {
  #shown = null; // has `row`, and `recording` and `outcome` unless it cannot be played
  #edits;
  #flag = -1;
  #get = latestOnly(async (number) => ({
    shown: number === null ? null : await get(`episodes/${number}`).catch((error) => reportError(error) ?? null),
  }));
  #plots = new Plots();
  player = new Player((step) => this.#showStep(step));
  timeline = new Timeline({
    seek: (step) => this.player.seek(step),
    keep: (start, stop) => this.#keep(() => [start, stop]),
    view: () => this.#loadPlots(),
  });

  constructor(edits) {
    this.#edits = edits;
    byId("drop").onclick = () => this.toggleDrop();
    byId("keep-from").onclick = () => this.keepFromCursor();
    byId("keep-to").onclick = () => this.keepToCursor();
    byId("keep-all").onclick = () => this.#keep(() => [0, null]);
    byId("keep-start").onchange = ({ target }) => {
      const start = Number(target.value);
      this.#keep(([, stop]) => [start, stop]);
    };
    byId("keep-stop").onchange = ({ target }) => {
      const stop = target.value ? Number(target.value) : null;
      this.#keep(([start]) => [start, stop]);
    };
    byId("instruction").onchange = ({ target }) => {
      const text = target.value.trim();
      const instruction = text && text !== this.#ownInstruction ? text : null;
      this.#edits.change(this.#shown.row, () => ({ instruction }));
    };
    byId("packed").onchange = () => this.#loadPlots();
  }

  get number() {
    return this.#shown?.row.episode ?? null;
  }

  /** Null closes it. */
  async open(number) {
    if (byId("editor").contains(document.activeElement)) document.activeElement.blur(); // saves it
    this.player.open(null);
    document.body.ariaBusy = byId("episode").inert = true;
    const answer = await this.#get(number);
    if (!answer) return;
    const { shown } = answer;
    document.body.ariaBusy = byId("episode").inert = false;
    this.#shown = shown;
    if (this.#flag >= 0) this.#plots.focus(null); // that dimension was the last episode's concern
    this.#flag = -1;
    document.body.classList.toggle("watching", shown !== null);
    byId("episode").hidden = !shown;
    if (!shown) return;
    byId("player").hidden = !shown.recording;
    if (shown.recording) this.timeline.open(shown.recording.steps);
    this.player.open(shown.recording ?? null);
    this.draw();
  }

  /** Takes what became of the open episode, and leaves the cursor where it is. */
  update({ row, outcome }) {
    if (row.episode !== this.number) return;
    Object.assign(this.#shown.row, row); // edits that wait to be saved hold this object
    this.#shown.outcome = outcome;
    this.draw();
    if (byId("packed").checked) this.#loadPlots();
  }

  toggleDrop() {
    if (this.#shown) this.#edits.change(this.#shown.row, ({ drop }) => ({ drop: !drop }));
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
    const flags = this.#shown?.row.flags ?? [];
    if (flags.length) this.#goToFlag((this.#flag + 1) % flags.length);
  }

  /** `choose` makes the new range from the present one. A stop of null is the episode's end. */
  #keep(choose) {
    const steps = this.#shown?.recording?.steps;
    if (!steps) return;
    this.#edits.change(this.#shown.row, ({ keep }) => {
      const [start, stop] = choose(keep ?? [0, null]);
      const end = stop === null || stop >= steps ? null : stop;
      return { keep: start === 0 && end === null ? null : [start, end] };
    });
  }

  async #goToFlag(index) {
    const { start, feature, dimension } = this.#shown.row.flags[(this.#flag = index)];
    if (start !== null) this.player.seek(start);
    if (feature && this.#shown.outcome?.is_changed && !byId("packed").checked) {
      byId("packed").checked = true; // a flag counts the dimensions that the transforms leave
      await this.#loadPlots();
    }
    this.#plots.focus(dimension === null ? null : feature, dimension);
  }

  async #loadPlots() {
    if (!this.#shown?.recording) return;
    const packed = byId("packed").checked && this.#shown.outcome.is_changed;
    await this.#plots.load(this.number, this.timeline.view, packed);
  }

  /** The source's, if the whole episode has one. */
  get #ownInstruction() {
    const said = this.#shown.recording?.instructions ?? [];
    return said.length === 1 ? said[0].text : "";
  }

  #showStep(step) {
    const { steps, fps, instructions } = this.#shown.recording;
    const time = fps ? ` · ${(step / fps).toFixed(2)} s` : "";
    byId("position").textContent = `step ${step} / ${steps - 1}${time}`;
    const said = instructions.length > 1 ? instructions.findLast(({ start }) => start <= step).text : "";
    if (byId("said").textContent !== said) byId("said").textContent = said;
    this.timeline.show(step);
    this.#plots.show(step);
  }

  draw() {
    const { row, recording, outcome } = this.#shown;
    const hasName = row.name !== `episode ${row.episode}`;
    byId("title").textContent = `Episode ${row.episode}${hasName ? `: ${row.name}` : ""}`;
    byId("status").replaceChildren(...statusBadges(row));
    byId("outcome").textContent = recording ? describe(this.#shown) : "Its steps cannot be read";
    const isLeftOut = row.reason && row.status !== "dropped"; // a drop may have been undone since
    const reason = outcome?.problem || (isLeftOut ? `Left out: ${row.reason}` : "");
    byId("reason").textContent = reason;
    byId("reason").hidden = !reason;
    byId("reason").className = row.status === "bad" || outcome?.problem ? "" : "harmless";
    byId("flags").replaceChildren(...row.flags.map((flag, index) => this.#flagLine(flag, index)));
    this.#drawEditor();
    if (!recording) return;
    byId("packed-choice").hidden = !outcome.is_changed;
    byId("unsampled-key").hidden = !outcome.unsampled.length;
    const stretches = (ranges, kind, title) => ranges.map(([start, stop]) => ({ start, stop, kind, title }));
    const flagged = row.flags.filter((flag) => flag.start !== null);
    this.timeline.mark(
      [
        ...flagged.map(({ start, stop, message }) => ({ start, stop, kind: "flagged", title: message })),
        ...stretches(outcome.cut, "cut", "Cut by the transforms"),
        ...stretches(outcome.unsampled, "unsampled", "Kept, but no sample starts here"),
      ],
      row.edit.keep ?? [0, null],
    );
  }

  #flagLine({ kind, message, other }, index) {
    const onclick = () => this.#goToFlag(index);
    const link = other === null ? [] : [element("a", { href: `#${other}` }, `Open episode ${other}`)];
    return element("li", {}, element("button", { onclick }, badge(spaced(kind), "flag"), " ", message), ...link);
  }

  #drawEditor() {
    const { row, recording } = this.#shown;
    const { drop, keep, instruction } = row.edit;
    const fill = (id, edited, own = "") => {
      if (document.activeElement !== byId(id)) byId(id).value = edited ?? own; // else they are typing
      byId(id).classList.toggle("changed", edited !== null);
    };
    fill("instruction", instruction, this.#ownInstruction);
    fill("keep-start", keep?.[0] || null);
    fill("keep-stop", keep?.[1] ?? null);
    const varies = recording?.instructions.length > 1;
    byId("instruction").placeholder = varies
      ? "The instruction changes along the episode. A text here replaces them all."
      : this.#ownInstruction || "Write an instruction";
    byId("keep-stop").placeholder = recording?.steps ?? "";
    for (const id of ["keep-start", "keep-stop", "keep-from", "keep-to"]) byId(id).disabled = !recording;
    byId("keep-all").disabled = !keep || !recording;
    byId("drop").ariaPressed = drop;
    byId("drop").firstChild.textContent = drop ? "Restore" : "Drop";
    byId("episode").classList.toggle("dropped", drop);
  }
}

function describe({ row, recording, outcome }) {
  const rate = ({ fps }) => (fps ? ` at ${+fps.toFixed(2)} Hz` : " at an unknown rate");
  const recorded = `${count(recording.steps)} steps${rate(recording)}`;
  if (outcome.problem || row.edit.drop || ["bad", "excluded", "failed"].includes(row.status)) return recorded;
  if (!outcome.steps) return `${recorded}; the transforms drop it`;
  if (outcome.fps !== recording.fps) return `${recorded}; ${count(outcome.steps)} packed${rate(outcome)}`;
  return outcome.steps === recording.steps ? recorded : `${recorded}; ${count(outcome.steps)} packed`;
}
