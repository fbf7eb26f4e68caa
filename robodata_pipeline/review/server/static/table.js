// The table of episodes. The server sorts and filters, and sends one page at a time.

import { badge, byId, count, element, get, latestOnly, spaced } from "./dom.js";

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

export const isLeftOut = (row) => row.edit.drop || !["train", "validation"].includes(row.status);

/** Its status and its edits. */
export function statusBadges({ status, edit }) {
  const isShown = status !== "train" && !(status === "dropped" && edit.drop);
  return [
    isShown && badge(status, status === "bad" ? "bad" : ""),
    edit.drop && badge("dropped", "edit"),
    edit.keep && badge("trimmed", "edit"),
    edit.instruction !== null && badge("reworded", "edit"),
  ].filter(Boolean);
}

export class Table {
  current = null; // the episode that is open, or was last
  #query = { show: "all", kind: "", search: "", sort: "score", descending: true, offset: 0 };
  #page = { total: 0, offset: 0, rows: [] };
  #dataset;
  #get = latestOnly(get);

  constructor() {
    byId("search").oninput = ({ target }) => this.#filter({ search: target.value });
    byId("kind").onchange = ({ target }) => this.#filter({ kind: target.value });
    byId("earlier").onclick = () => this.#turn(-1);
    byId("later").onclick = () => this.#turn(1);
  }

  /** Takes the dataset's counts and columns. */
  describe(dataset) {
    this.#dataset = dataset;
    if (!(this.#query.kind in dataset.kinds)) this.#query.kind = "";
    const kinds = Object.entries(dataset.kinds).map(
      ([kind, episodes]) => new Option(`${spaced(kind)} (${count(episodes)})`, kind),
    );
    byId("kind").replaceChildren(new Option("Any flag", ""), ...kinds);
    byId("kind").value = this.#query.kind;
    this.#drawShows();
  }

  /** With `around`, the page that holds that episode, if any does. */
  async load(around = null) {
    const page = await this.#get("episodes", { ...this.#query, limit: PAGE, around: around ?? "" });
    if (!page) return;
    this.#page = page;
    this.#query.offset = page.offset;
    this.#draw();
  }

  /** Redraws one row where it is, so that an edit moves nothing under the user's hands. */
  update(row) {
    const at = this.#indexOf(row.episode);
    if (at < 0) return;
    this.#page.rows[at] = row;
    byId("rows").children[at].replaceWith(this.#row(row));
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
    const at = this.#indexOf(this.current);
    if (at < 0) return this.#page.rows[0]?.episode;
    if (this.#page.rows[at + direction]) return this.#page.rows[at + direction].episode;
    const position = this.#page.offset + at + direction;
    if (position < 0 || position >= this.#page.total) return undefined;
    await this.#turn(direction);
    return this.#page.rows.at(direction > 0 ? 0 : -1)?.episode;
  }

  #indexOf(number) {
    return this.#page.rows.findIndex((row) => row.episode === number);
  }

  #turn(direction) {
    return this.#filter({ offset: this.#page.offset + direction * PAGE });
  }

  async #filter(changes) {
    Object.assign(this.#query, { offset: 0 }, changes);
    this.#drawShows();
    await this.load();
    byId("scroller").scrollTop = 0;
  }

  #drawShows() {
    const buttons = Object.entries(SHOWS).map(([show, label]) =>
      element(
        "button",
        { ariaPressed: show === this.#query.show, onclick: () => this.#filter({ show }) },
        label,
        element("span", { className: "quiet" }, count(this.#dataset.shows[show])),
      ),
    );
    byId("shows").replaceChildren(...buttons);
  }

  get #measures() {
    return Object.keys(MEASURES).filter((key) => this.#dataset.measures.includes(key));
  }

  #draw() {
    const { total, offset, rows } = this.#page;
    byId("columns").replaceChildren(
      this.#heading("episode", "Episode"),
      ...(this.#dataset.has_names ? [this.#heading("name", "Name")] : []),
      this.#heading("score", "Findings", "Worst first"),
      this.#heading("instruction", "Instruction"),
      ...this.#measures.map((key) => this.#heading(key, ...MEASURES[key])),
    );
    byId("rows").replaceChildren(...rows.map((row) => this.#row(row)));
    byId("no-rows").hidden = total > 0;
    const last = offset + rows.length;
    byId("range").textContent = `${count(Math.min(offset + 1, last))}–${count(last)} of ${count(total)}`;
    byId("earlier").disabled = offset === 0;
    byId("later").disabled = last >= total;
  }

  #heading(key, label, title = "") {
    const isSorted = key === this.#query.sort;
    const descending = isSorted ? !this.#query.descending : key === "score" || key in MEASURES;
    const onclick = () => this.#filter({ sort: key, descending });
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
    const words = isBad ? row.reason : (row.edit.instruction ?? row.instruction) || row.reason;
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
        onclick: (event) => event.target.href ?? (location.hash = row.episode),
      },
      cell("episode", row.name, element("a", { href: `#${row.episode}` }, row.episode)),
      ...(this.#dataset.has_names ? [cell("name", row.name, row.name)] : []),
      cell(
        "score",
        row.reason || row.flags.map((flag) => flag.message).join("\n"),
        ...statusBadges(row),
        ...kinds.map((kind) => badge(spaced(kind), "flag")),
      ),
      Object.assign(cell("instruction", words, words), { colSpan: isBad ? 1 + this.#measures.length : 1 }),
      ...(isBad ? [] : this.#measures.map(measure)),
    );
  }
}
