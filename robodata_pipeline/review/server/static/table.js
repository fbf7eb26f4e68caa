// The table of episodes. The server sorts and filters, and sends one page at a time.

import { badge, byId, count, element, handleOf, redraw, spaced } from "./dom.js";
import { intend, queued } from "./intents.js";
import { get, inTurn } from "./server.js";

const PAGE = 100;
const SHOWS = { all: "All", flagged: "Flagged", edited: "Edited", bad: "Bad", left_out: "Left out" };

// For each measure: its heading, what it means, and the flags that it is behind.
const MEASURES = {
  length: ["Steps", "Steps, as packed", ["short", "long"]],
  idle_start: ["Idle start", "Idle steps at the start", ["idle_start", "still"]],
  idle_end: ["Idle end", "Idle steps at the end", ["idle_end"]],
  pauses: ["Pauses", "Idle steps in between", ["pause"]],
  lag: ["Lag", "Steps by which the state trails the action", ["lag"]],
  jerk: ["Jerk", "In the roughest dimension, as a multiple of the usual", ["jerk"]],
  jump: ["Jump", "The largest in one step, as a share of its dimension's usual range", ["jump"]],
  stuck: ["Stuck", "Steps for which a state dimension stood still when it should move", ["stuck"]],
  missing_steps: ["Missing", "Steps missing by the source's timestamps", ["time_gap"]],
  black: ["Black", "Black frames of the worst camera", ["black"]],
  frozen: ["Frozen", "Frozen frames of the worst camera", ["frozen"]],
  blurred: ["Blurred", "Blurred frames of the worst camera", ["blurred"]],
  duplicate_of: ["Repeats", "The episode that it nearly repeats", ["duplicate"]],
};
const FRACTIONS = new Set(["jerk", "jump"]);

const isLeftOut = (row) => row.edit.drop || !["train", "validation"].includes(row.status);

/** Its status and its edits. */
export function statusBadges({ status, edit, problem, unsaved }) {
  const isShown = status !== "train" && !(status === "dropped" && edit.drop);
  return [
    unsaved.length && badge("unsaved", "unsaved"),
    problem && badge("stops the build", "bad"),
    isShown && badge(status, status === "bad" ? "bad" : ""),
    edit.drop && badge("dropped", "edit"),
    edit.keep && badge("trimmed", "edit"),
    edit.instruction !== null && badge("reworded", "edit"),
  ].filter(Boolean);
}

/** Makes a click handler for a link to an episode, which leaves Ctrl+click and the like to the browser. */
export const opensEpisode = (open) => (event) => {
  if (event.target.href && (event.ctrlKey || event.metaKey || event.shiftKey)) return;
  event.preventDefault();
  intend(open);
};

export class Table {
  current = null; // the episode that is open, or was last
  #query = { show: "all", kind: "", search: "", sort: "score", descending: true, offset: 0 };
  #page = { total: 0, offset: 0, rows: [] };
  #dataset;
  #loading = null; // a promise of the page for the latest query
  #edits;
  #goTo;

  constructor(edits, goTo) {
    this.#edits = edits;
    this.#goTo = goTo;
    const search = byId("search");
    const filterBy = (name, value) => intend(() => this.#filter({ [name]: value }));
    search.oninput = () => filterBy("search", search.value);
    search.onkeydown = (event) => {
      if (event.isComposing || event.keyCode === 229 || !["Enter", "Escape"].includes(event.key)) return;
      if (event.key === "Escape" && search.value) filterBy("search", (search.value = ""));
      search.blur();
    };
    byId("kind").onchange = ({ target }) => filterBy("kind", target.value);
    byId("earlier").onclick = queued(() => this.#turn(-1));
    byId("later").onclick = queued(() => this.#turn(1));
  }

  startSearch() {
    byId("search").focus();
    byId("search").select();
  }

  /** Takes the dataset's counts and columns. */
  describe(dataset) {
    this.#dataset = dataset;
    if (!(this.#query.kind in dataset.kinds)) this.#query.kind = "";
    const kinds = Object.entries(dataset.kinds).map(
      ([kind, episodes]) => new Option(`${spaced(kind)} (${count(episodes)})`, kind),
    );
    redraw(byId("kind"), [new Option("Any flag", ""), ...kinds]);
    this.#drawFilters();
  }

  /** Asks for the rows, with `around` those of that episode's page. The caller has the server's turn. */
  async refresh(around = null) {
    const query = this.#query;
    const page = await get("episodes", { ...query, limit: PAGE, around: around ?? "" });
    if (query !== this.#query) return;
    this.#page = page;
    query.offset = page.offset;
    this.draw();
  }

  /** Takes edited rows, which stay where they are, so that an edit moves nothing under the user's hands. */
  update(rows) {
    const edited = new Map(rows.map((row) => [row.episode, row]));
    this.#page.rows = this.#page.rows.map((row) => edited.get(row.episode) ?? row);
  }

  select(number) {
    this.current = number;
    byId("rows").querySelector("[aria-current]")?.removeAttribute("aria-current");
    const line = byId("rows").children[this.#indexOf(number)];
    line?.setAttribute("aria-current", "true");
    line?.scrollIntoView({ block: "nearest" });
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
      const seen = new Set(rows.map((row) => row.episode));
      const next = this.#page.rows[this.#page.rows.findLastIndex((row) => seen.has(row.episode)) + 1];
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
    if (offset >= 0 && offset < this.#page.total) this.#filter({ offset });
  }

  #sortBy(sort) {
    const descending = sort === this.#query.sort ? !this.#query.descending : sort === "score" || sort in MEASURES;
    this.#filter({ sort, descending });
  }

  /** Starts loading other rows. A query that the user has changed again by its turn is skipped. */
  #filter(changes) {
    const query = (this.#query = { ...this.#query, offset: 0, ...changes });
    this.#drawFilters();
    this.#loading = inTurn(async () => {
      if (query === this.#query) await this.refresh();
      byId("scroller").scrollTop = 0;
    }).catch(reportError);
  }

  #drawFilters() {
    byId("kind").value = this.#query.kind;
    const buttons = Object.entries(SHOWS).map(([show, label]) =>
      element(
        "button",
        { ariaPressed: show === this.#query.show, onclick: queued(() => this.#filter({ show })) },
        label,
        element("span", { className: "quiet" }, count(this.#dataset.shows[show])),
      ),
    );
    redraw(byId("shows"), buttons);
  }

  get #measures() {
    return Object.keys(MEASURES).filter((key) => this.#dataset.measures.includes(key));
  }

  draw() {
    const { total, offset, rows } = this.#page;
    redraw(byId("columns"), [
      this.#heading("episode", "Episode"),
      ...(this.#dataset.has_names ? [this.#heading("name", "Name")] : []),
      this.#heading("score", "Findings", "Worst first"),
      this.#heading("instruction", "Instruction"),
      ...this.#measures.map((key) => this.#heading(key, ...MEASURES[key])),
    ]);
    redraw(byId("rows"), rows.map((row) => this.#row(this.#edits.applyTo(row))));
    byId("no-rows").hidden = total > 0;
    const last = offset + rows.length;
    byId("range").textContent = `${count(Math.min(offset + 1, last))}–${count(last)} of ${count(total)}`;
    byId("earlier").ariaDisabled = offset === 0;
    byId("later").ariaDisabled = last >= total;
  }

  #heading(key, label, title = "") {
    const isSorted = key === this.#query.sort;
    const onclick = queued(() => this.#sortBy(key));
    const order = this.#query.descending ? "descending" : "ascending";
    return element(
      "th",
      { className: key in MEASURES ? `number ${key}` : key, ariaSort: isSorted ? order : null },
      element("button", { title, onclick }, label),
    );
  }

  #row(row) {
    const kinds = [...new Set(row.flags.map((flag) => flag.kind))];
    const isBad = row.status === "bad"; // it has no measures, so its reason gets their room
    const isAsPacked = !isLeftOut(row) && !row.problem && !row.unsaved.length;
    const instruction = isAsPacked ? row.instruction : (row.edit.instruction ?? row.instruction);
    const words = isBad ? row.reason : instruction || row.reason;
    const cell = (className, title, ...content) => element("td", { className, title }, ...content);
    const measure = (key) => {
      const standsOut = MEASURES[key][2].some((kind) => kinds.includes(kind));
      const value = FRACTIONS.has(key) ? row[key]?.toFixed(2) : row[key];
      const emphasis = standsOut ? "stands-out" : Number(value) === 0 ? "zero" : "";
      return cell(`number ${key} ${emphasis}`, "", value ?? "");
    };
    return element(
      "tr",
      {
        className: isLeftOut(row) ? "out" : "",
        ariaCurrent: row.episode === this.current ? "true" : null,
        onclick: opensEpisode(() => this.#goTo(row.episode)),
      },
      cell("episode", row.name, element("a", { href: `#${row.episode}` }, handleOf(row))),
      ...(this.#dataset.has_names ? [cell("name", row.name, row.name)] : []),
      cell(
        "score",
        row.problem || row.reason || row.flags.map((flag) => flag.message).join("\n"),
        ...statusBadges(row),
        ...kinds.map((kind) => badge(spaced(kind), "flag")),
      ),
      Object.assign(cell("instruction", words, words), { colSpan: isBad ? 1 + this.#measures.length : 1 }),
      ...(isBad ? [] : this.#measures.map(measure)),
    );
  }
}
