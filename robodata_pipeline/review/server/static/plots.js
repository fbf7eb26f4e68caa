// The plots of state, action and other columns: which lines they show, and their legends.

import { COLOURS, extentOf, formatNumber, lineChart, stepLabels } from "./chart.js";
import { columnRow, legendEntry } from "./columns.js";
import { byId, element, redraw } from "./dom.js";
import { get } from "./server.js";

const FEATURES = { state: "State", action: "Action" };
const MOST_LINES = 100; // until some are chosen
const MOST_LINES_WITH_COMMANDS = 3;
const VALUES_EVERY = 120; // milliseconds; no one reads faster

const showsColumns = () => byId("show-columns").ariaPressed === "true";

function line(values, colour, isDotted = false) {
  if (!byId("scaled").checked) return { values, colour, isDotted };
  const [least, most] = extentOf([values]);
  const scale = (value) => (most > least ? (value - least) / (most - least) : 0.5);
  return { values: values.map((value) => (value === null ? null : scale(value))), colour, isDotted };
}

export class Plots {
  #series = null;
  #view;
  #chosen = new Set(); // of "feature dimension"; it outlasts the episode. Empty shows all.
  #step = 0;
  #timer = null;
  #loads = 0; // counted, so that a late answer to an earlier one is ignored

  constructor() {
    byId("scaled").onchange = () => this.#draw();
  }

  async load(episode, [start, stop], packed) {
    byId("charts").ariaBusy = true;
    const load = ++this.#loads;
    const series = await get(`episodes/${episode}/series`, { start, stop, packed, columns: showsColumns() });
    if (load !== this.#loads) return;
    byId("charts").ariaBusy = false;
    const names = ({ state, action }) => JSON.stringify([state.names, action.names]);
    if (this.#series && names(this.#series) !== names(series)) this.#chosen.clear();
    this.#series = series;
    this.#view = [start, stop];
    const isRevealing = series.columns.length && !byId("column-rows").childElementCount;
    this.#draw();
    if (isRevealing) byId("action-plot").scrollIntoView();
  }

  /** Shows the values at this step in the legends. */
  show(step) {
    this.#step = step;
    this.#timer ??= setTimeout(() => this.#drawValues(), VALUES_EVERY);
  }

  /** Shows one dimension alone, with its counterpart. Without one, all. */
  focus(feature, dimension) {
    this.#chosen = new Set(feature && this.#series ? this.#withCounterpart(feature, dimension) : []);
    this.#draw();
    for (const entry of document.querySelectorAll(".legend [aria-pressed=true]")) {
      entry.scrollIntoView({ block: "nearest" });
    }
  }

  /** The other feature's dimension of that name, or else of that number if the widths agree. */
  #counterpart(feature, dimension) {
    const own = this.#series[feature].names;
    const others = this.#series[feature === "state" ? "action" : "state"].names;
    const named = own[dimension] ? others.indexOf(own[dimension]) : -1;
    return named < 0 && own.length === others.length ? dimension : named;
  }

  #withCounterpart(feature, dimension) {
    const other = this.#counterpart(feature, dimension);
    const paired = other < 0 ? [] : [`${feature === "state" ? "action" : "state"} ${other}`];
    return [`${feature} ${dimension}`, ...paired];
  }

  #choose(feature, dimension, isAdding) {
    const keys = this.#withCounterpart(feature, dimension);
    const wasChosen = this.#chosen.has(keys[0]);
    if (!isAdding) this.#chosen = new Set(wasChosen && this.#chosen.size === keys.length ? [] : keys);
    else for (const key of keys) this.#chosen[wasChosen ? "delete" : "add"](key);
    this.#draw();
  }

  #colour(feature, dimension) {
    const paired = feature === "action" ? this.#counterpart(feature, dimension) : -1;
    return COLOURS[(paired < 0 ? dimension : paired) % COLOURS.length];
  }

  #shown(feature) {
    const all = [...this.#series[feature].names.keys()];
    if (!this.#chosen.size) return all.slice(0, MOST_LINES);
    return all.filter((dimension) => this.#chosen.has(`${feature} ${dimension}`));
  }

  #line(feature, dimension, isDotted) {
    return line(this.#series[feature].values[dimension], this.#colour(feature, dimension), isDotted);
  }

  #draw() {
    if (!this.#series) return;
    const { steps, columns } = this.#series;
    // Over a few state lines, their commands show the lag.
    const states = this.#shown("state");
    const commands = (this.#chosen.size && states.length <= MOST_LINES_WITH_COMMANDS ? states : [])
      .map((dimension) => this.#counterpart("state", dimension))
      .filter((dimension) => dimension >= 0)
      .map((dimension) => this.#line("action", dimension, true));
    for (const [feature, heading] of Object.entries(FEATURES)) {
      const lines = this.#shown(feature).map((dimension) => this.#line(feature, dimension));
      const dotted = feature === "state" ? commands : [];
      byId(`${feature}-plot`).replaceChildren(...lineChart([...lines, ...dotted], steps, this.#view));
      const isCapped = !this.#chosen.size && lines.length < this.#series[feature].names.length;
      const note = isCapped ? `, the first ${MOST_LINES} drawn` : dotted.length ? "; action dotted" : "";
      this.#drawLegend(feature, heading + note);
    }
    const rows = columns.map((column) => columnRow(column, steps, this.#view, line));
    if (showsColumns() && !rows.length) rows.push(element("p", {}, "This episode has no other columns."));
    byId("column-rows").replaceChildren(...rows);
    byId("axis").replaceChildren(...stepLabels(this.#view));
    this.#drawValues();
  }

  #drawLegend(feature, heading) {
    const entries = this.#series[feature].names.map((name, dimension) => {
      const properties = {
        ariaPressed: this.#chosen.size ? this.#chosen.has(`${feature} ${dimension}`) : null,
        onclick: (event) => this.#choose(feature, dimension, event.shiftKey),
      };
      return legendEntry("button", properties, dimension, name, this.#colour(feature, dimension));
    });
    const all = element("button", { hidden: !this.#chosen.size, onclick: () => this.focus(null) }, "Show all");
    redraw(byId(`${feature}-legend`), [element("h3", {}, element("span", {}, heading), all), ...entries]);
  }

  #drawValues() {
    this.#timer = null;
    if (!this.#series) return;
    const { is_exact, steps, state, action, columns } = this.#series;
    const at = is_exact ? steps.indexOf(this.#step) : -1;
    const lines = [state, action, ...columns].flatMap(({ values }) => values ?? []);
    for (const [position, cell] of byId("plots").querySelectorAll("data").entries()) {
      const value = lines[position][at];
      cell.textContent = value === undefined ? "" : value === null ? "no value" : formatNumber(value);
    }
  }
}
