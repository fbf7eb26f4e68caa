// The rows under the state and the action that plot an episode's other columns.

import { COLOURS, labelledBand, lineChart } from "./chart.js";
import { count, element } from "./dom.js";

/** Makes a column's row. `line(values, colour)` makes one of its lines. */
export function columnRow(column, steps, view, line) {
  const heading = element("h3", { title: column.key }, element("span", { className: "key" }, element("bdi", {}, column.key)));
  const legend = element("div", { className: "legend" }, heading);
  const plot = element("div", { className: "plot" });
  const row = element("div", { className: column.stretches ? "row lane" : "row" }, plot, legend);
  if (column.stretches) {
    plot.append(...column.stretches.map((stretch) => labelledBand(stretch, view)));
    return row;
  }
  const { names, values, width } = column;
  const colour = (dimension) => COLOURS[dimension % COLOURS.length];
  plot.append(...lineChart(values.map((numbers, dimension) => line(numbers, colour(dimension))), steps, view));
  if (width > names.length) heading.append(element("small", {}, `${names.length} of ${count(width)}`));
  if (width === 1) heading.append(element("data"));
  else legend.append(...names.map((name, dimension) => legendEntry("p", {}, dimension, name, colour(dimension))));
  return row;
}

/** Makes a dimension's entry in a legend, with a `data` element for its value at the cursor. */
export function legendEntry(tag, properties, dimension, name, colour) {
  const swatch = element("i");
  swatch.style.background = colour;
  const label = `${dimension} ${name}`.trim();
  return element(tag, { title: label, ...properties }, swatch, element("span", {}, label), element("data"));
}
