// The plots of state and action, and their legends. Plotly gets numbers only: it would read a
// dimension's name as markup.

import { byId, element, redraw } from "./dom.js";
import { Unreachable, base, get } from "./server.js";

const FEATURES = { state: "State", action: "Action" };
const COLOURS = ["#4269d0", "#e8890c", "#e5484d", "#12a594", "#3ca951", "#e668b3", "#a463f2", "#52a9f0", "#9c6b4e", "#8b8fa3"];
const GRID = "#80859830";
const MOST_LINES = 100; // until some are chosen
const MOST_LINES_WITH_COMMANDS = 3;
const VALUES_EVERY = 120; // milliseconds; no one reads faster

let library;
/** It is large, so the table does not wait for it. */
export function loadPlotly() {
  library ??= new Promise((onload, reject) => {
    const onerror = () => {
      library = null; // so that the next plot asks again
      reject(new Unreachable());
    };
    document.head.append(element("script", { src: `${base}plotly/plotly.min.js`, onload, onerror }));
  });
  return library;
}

const format = (value) => (value === undefined ? "" : String(Number(value.toPrecision(4))));

function scaled(values) {
  const least = Math.min(...values);
  const range = Math.max(...values) - least;
  return values.map((value) => (range ? (value - least) / range : 0.5));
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
    new ResizeObserver(() => this.#draw()).observe(byId("charts"));
  }

  async load(episode, [start, stop], packed) {
    byId("charts").ariaBusy = true;
    const load = ++this.#loads;
    const [series] = await Promise.all([get(`episodes/${episode}/series`, { start, stop, packed }), loadPlotly()]);
    if (load !== this.#loads) return;
    byId("charts").ariaBusy = false;
    const names = (one) => JSON.stringify(Object.keys(FEATURES).map((feature) => one[feature].names));
    if (this.#series && names(this.#series) !== names(series)) this.#chosen.clear();
    this.#series = series;
    this.#view = [start, stop];
    this.#draw();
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
    for (const line of document.querySelectorAll(".legend [aria-pressed=true]")) {
      line.scrollIntoView({ block: "nearest" });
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
    return all.filter((one) => this.#chosen.has(`${feature} ${one}`));
  }

  #line(feature, dimension, style = {}) {
    const values = this.#series[feature].values[dimension];
    return {
      x: this.#series.steps,
      y: byId("scaled").checked ? scaled(values) : values,
      mode: values.length > 40 ? "lines" : "lines+markers",
      marker: { size: 4 },
      line: { color: this.#colour(feature, dimension), width: 1.5, ...style },
    };
  }

  #draw() {
    if (!this.#series || !byId("charts").clientWidth) return;
    // Over a few state lines, their commands show the lag.
    const states = this.#shown("state");
    const commands = (this.#chosen.size && states.length <= MOST_LINES_WITH_COMMANDS ? states : [])
      .map((dimension) => this.#counterpart("state", dimension))
      .filter((dimension) => dimension >= 0)
      .map((dimension) => this.#line("action", dimension, { dash: "dot", width: 1 }));
    for (const [feature, heading] of Object.entries(FEATURES)) {
      const plot = byId(`${feature}-plot`);
      const lines = this.#shown(feature).map((dimension) => this.#line(feature, dimension));
      const dotted = feature === "state" ? commands : [];
      Plotly.react(plot, [...lines, ...dotted], this.#layout(plot, feature), { staticPlot: true });
      const isCapped = !this.#chosen.size && lines.length < this.#series[feature].names.length;
      const note = isCapped ? `, the first ${MOST_LINES} drawn` : dotted.length ? "; action dotted" : "";
      this.#drawLegend(feature, heading + note);
    }
    this.#drawValues();
  }

  #layout({ clientWidth, clientHeight }, feature) {
    const axis = { gridcolor: GRID, linecolor: "#80859880", showline: true, zeroline: false };
    const hasSteps = feature === "action";
    const [start, stop] = this.#view;
    return {
      width: clientWidth,
      height: clientHeight,
      margin: { l: 68, r: 0, t: 4, b: hasSteps ? 20 : 12, pad: 3 },
      showlegend: false,
      paper_bgcolor: "#0000",
      plot_bgcolor: "#0000",
      font: { family: "system-ui, sans-serif", size: 11, color: "#808598" },
      xaxis: {
        ...axis,
        range: [start - 0.5, stop - 0.5],
        showticklabels: hasSteps,
        tickformat: "d",
        dtick: stop - start < 20 ? 1 : undefined,
      },
      yaxis: { ...axis, nticks: 6, title: { text: FEATURES[feature], font: { size: 12 } } },
    };
  }

  #drawLegend(feature, heading) {
    const lines = this.#series[feature].names.map((name, dimension) => {
      const swatch = element("i");
      swatch.style.background = this.#colour(feature, dimension);
      const label = `${dimension} ${name}`.trim();
      const properties = {
        title: label,
        ariaPressed: this.#chosen.size ? this.#chosen.has(`${feature} ${dimension}`) : null,
        onclick: (event) => this.#choose(feature, dimension, event.shiftKey),
      };
      return element("button", properties, swatch, element("span", {}, label), element("data"));
    });
    const all = element("button", { hidden: !this.#chosen.size, onclick: () => this.focus(null) }, "Show all");
    redraw(byId(`${feature}-legend`), [element("h3", {}, heading, all), ...lines]);
  }

  #drawValues() {
    this.#timer = null;
    if (!this.#series) return;
    const at = this.#series.is_exact ? this.#series.steps.indexOf(this.#step) : -1;
    for (const feature of Object.keys(FEATURES)) {
      for (const [dimension, cell] of byId(`${feature}-legend`).querySelectorAll("data").entries()) {
        cell.textContent = format(this.#series[feature].values[dimension]?.[at]);
      }
    }
  }
}
