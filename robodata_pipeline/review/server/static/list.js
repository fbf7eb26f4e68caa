// The list of episodes, as a gallery or a table. The server sorts and filters, and sends one page at a time.

import { choicesInAddress, putChoicesInAddress } from "./address.js";
import { byId, count, element, endsTyping, redraw, showProblem, spaced } from "./dom.js";
import { intend, queued } from "./intents.js";
import { Seen } from "./seen.js";
import { Selection } from "./selection.js";
import { Unreachable, get, inTurn } from "./server.js";
import { drawStrips } from "./strips.js";
import { drawTable, startsDescending } from "./table.js";

const PAGE = 100;
const SHOWS = { all: "All", flagged: "Flagged", edited: "Edited", bad: "Bad", left_out: "Left out", unseen: "Unseen" };
const CAMERA_PREFIX = /^observations?[./](images?[./])?/;
const DEFAULTS = { view: "gallery", camera: "", show: "all", kind: "", search: "", where: "", sort: "score", descending: "true" };

export class EpisodeList {
  current = null; // the episode that has the cursor: it is open, was last, or was pointed at
  query = { ...choicesInAddress(DEFAULTS), offset: 0 };
  seen = new Seen(() => this.draw());
  selection;
  #page = { total: 0, offset: 0, rows: [] };
  #dataset;
  #loading = null; // a promise of the page for the latest query
  #edits;
  #on;

  /** `on` has `goTo(number)` and `judge(number, verdict)`. */
  constructor(edits, on) {
    this.#edits = edits;
    this.#on = on;
    this.selection = new Selection(this, edits);
    const filterBy = (name, value) => intend(() => this.#filter({ [name]: value }));
    for (const name of ["search", "where"]) {
      const field = byId(name);
      field.onkeydown = (event) => {
        if (!endsTyping(event)) return;
        if (event.key === "Escape") field.value = "";
        filterBy(name, field.value);
        field.blur();
      };
      field.value = this.query[name];
    }
    byId("search").oninput = ({ target }) => filterBy("search", target.value);
    byId("where").oninput = ({ target }) => target.value || filterBy("where", ""); // half a condition is an error
    byId("kind").onchange = ({ target }) => filterBy("kind", target.value);
    byId("camera").onchange = ({ target }) => this.#choose({ camera: target.value });
    byId("as-gallery").onclick = () => this.#choose({ view: "gallery" });
    byId("as-table").onclick = () => this.#choose({ view: "table" });
    byId("earlier").onclick = queued(() => this.#turn(-1));
    byId("later").onclick = queued(() => this.#turn(1));
  }

  /** The key of the recordings that it lists. */
  get source() {
    return this.#page.source;
  }

  get isGallery() {
    return this.query.view === "gallery" && this.#dataset?.cameras.length > 0;
  }

  toggleView() {
    this.#choose({ view: this.isGallery ? "table" : "gallery" });
  }

  nextCamera() {
    const { cameras } = this.#dataset;
    if (this.isGallery) this.#choose({ camera: cameras[(cameras.indexOf(this.#camera) + 1) % cameras.length] });
  }

  get #camera() {
    const { cameras } = this.#dataset;
    return cameras.includes(this.query.camera) ? this.query.camera : cameras[0];
  }

  /** Takes the dataset's counts, columns and cameras. */
  describe(dataset) {
    const earlier = this.#dataset;
    this.#dataset = dataset;
    // "Worst first" would reorder the episodes under the user's hands once their measures come.
    if (!earlier && dataset.is_measuring && this.query.sort === "score") this.#choose({ sort: "episode", descending: "false" });
    if (!(this.query.kind in dataset.kinds) && !dataset.is_measuring) this.query.kind = "";
    const kinds = Object.entries(dataset.kinds).map(
      ([kind, episodes]) => new Option(`${spaced(kind)} (${count(episodes)})`, kind),
    );
    redraw(byId("kind"), [new Option("Any flag", ""), ...kinds]);
    redraw(byId("camera"), dataset.cameras.map((camera) => new Option(camera.replace(CAMERA_PREFIX, ""), camera)));
    this.#drawFilters();
  }

  /** Asks for the rows, with `around` those of that episode's page. The caller has the server's turn. */
  async refresh(around = null) {
    const query = this.query;
    let problem = "";
    const page = await get("episodes", { ...query, limit: PAGE, around: around ?? "" }).catch((error) => {
      if (error instanceof Unreachable) throw error;
      problem = error.message;
      return { total: 0, offset: 0, rows: [], source: this.source };
    });
    if (query !== this.query) return;
    showProblem("filter", problem);
    if (page.source !== this.source) this.selection.clear();
    this.#page = page;
    query.offset = page.offset;
    this.draw();
  }

  /** Takes edited rows, which stay where they are, so that an edit moves nothing under the user's hands. */
  update(rows) {
    const edited = new Map(rows.map((row) => [row.episode, row]));
    this.#page.rows = this.#page.rows.map((row) => edited.get(row.episode) ?? row);
  }

  /** Gives an episode's row with its unsaved edits, if it is on this page. */
  row(number) {
    const row = this.#page.rows[this.#indexOf(number)];
    return row && this.#edits.applyTo(row);
  }

  /** Puts the cursor on an episode. */
  pointAt(number, scrolls = true) {
    this.current = number;
    byId("rows").querySelector("[aria-current]")?.removeAttribute("aria-current");
    const line = byId("rows").children[this.#indexOf(number)];
    line?.setAttribute("aria-current", "true");
    if (scrolls) line?.scrollIntoView({ block: "nearest" });
  }

  /** Moves the cursor on or back by this many episodes. */
  async moveCursor(distance) {
    const moves = this.row(this.current) ? Math.abs(distance) : 1;
    for (let moved = 0; moved < moves; moved++) this.pointAt((await this.neighbour(Math.sign(distance))) ?? this.current);
  }

  /** How many episodes the gallery shows side by side. */
  get across() {
    return getComputedStyle(byId("rows")).gridTemplateColumns.split(" ").length;
  }

  /** The number of the episode after the current one (1) or before it (-1), on whichever page. */
  async neighbour(direction) {
    await this.#loading;
    const { rows, offset, total } = this.#page;
    const at = this.#indexOf(this.current);
    if (at < 0) return rows[0]?.episode;
    if (rows[at + direction]) return rows[at + direction].episode;
    if (offset + at + direction < 0 || offset + at + direction >= total) return undefined;
    if (direction > 0) {
      // Edits may have taken rows out of the filter, so that those which come next have moved up.
      await inTurn(() => this.refresh());
      const passed = new Set(rows.map((row) => row.episode));
      const next = this.#page.rows[this.#page.rows.findLastIndex((row) => passed.has(row.episode)) + 1];
      if (next) return next.episode;
    }
    await this.#turn(direction);
    await this.#loading;
    return this.#page.rows.at(direction > 0 ? 0 : -1)?.episode;
  }

  #indexOf(number) {
    return this.#page.rows.findIndex((row) => row.episode === number);
  }

  async #turn(direction) {
    await this.#loading;
    const offset = this.#page.offset + direction * PAGE;
    if (offset >= 0 && offset < this.#page.total) this.#load({ offset });
  }

  #sortBy(sort) {
    const descending = sort === this.query.sort ? this.query.descending !== "true" : startsDescending(sort);
    this.#load({ sort, descending: String(descending) });
  }

  /** Changes a filter. That ends the selection, so that no episode is edited out of sight. */
  #filter(changes) {
    if (Object.entries(changes).every(([name, value]) => value === this.query[name]) && !("show" in changes)) return;
    this.selection.clear();
    this.#load(changes);
  }

  /** Starts loading other rows. A query that the user has changed again by its turn is skipped. */
  #load(changes) {
    const query = (this.query = { ...this.query, offset: 0, ...changes });
    this.#drawFilters();
    this.#loading = inTurn(async () => {
      if (query === this.query) await this.refresh();
      byId("scroller").scrollTop = 0;
    }).catch(reportError);
  }

  /** Changes how the same rows are shown. */
  #choose(changes) {
    Object.assign(this.query, changes);
    this.#drawFilters();
    this.draw();
    this.pointAt(this.current);
  }

  /** Writes the choices into the address again, after the Back button has brought older ones. */
  keepInAddress() {
    putChoicesInAddress(this.query, DEFAULTS);
  }

  #drawFilters() {
    this.keepInAddress();
    byId("list").classList.toggle("gallery", this.isGallery);
    byId("views").hidden = !this.#dataset.cameras.length;
    byId("as-gallery").ariaPressed = this.isGallery;
    byId("as-table").ariaPressed = !this.isGallery;
    byId("camera").hidden = !this.isGallery || this.#dataset.cameras.length < 2;
    byId("camera").value = this.#camera;
    byId("kind").value = this.query.kind;
    this.#drawShows();
  }

  #drawShows() {
    const counts = { ...this.#dataset.shows, unseen: this.#dataset.shows.all - this.seen.numbers.size };
    const buttons = Object.entries(SHOWS).map(([show, label]) =>
      element(
        "button",
        { ariaPressed: show === this.query.show, onclick: queued(() => this.#filter({ show })) },
        label,
        element("span", { className: "quiet" }, count(counts[show])),
      ),
    );
    redraw(byId("shows"), buttons);
  }

  draw() {
    const { total, offset, rows } = this.#page;
    const shown = {
      rows: rows.map((row) => this.#edits.applyTo(row)),
      dataset: this.#dataset,
      query: this.query,
      camera: this.#camera,
      current: this.current,
      selected: this.selection.numbers,
      seen: this.seen.numbers,
    };
    drawTable(shown, {
      ...this.#on,
      sortBy: (key) => this.#sortBy(key),
      select: (number, isRange) => this.selection.toggle(number, isRange),
    });
    this.selection.draw(total);
    drawStrips();
    this.#drawShows();
    byId("no-rows").hidden = total > 0;
    const last = offset + rows.length;
    byId("range").textContent = `${count(Math.min(offset + 1, last))}–${count(last)} of ${count(total)}`;
    byId("seen").textContent = `${count(this.seen.numbers.size)} of ${count(this.#dataset.shows.all)} seen`;
    byId("earlier").ariaDisabled = offset === 0;
    byId("later").ariaDisabled = last >= total;
  }
}
