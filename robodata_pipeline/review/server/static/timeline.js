// The scrubber and all that lies over the plots: the cursor, the stretches and the kept range.
// These are plain elements, so that playing redraws no plot. Step N spans N - 0.5 to N + 0.5.

import { band, shareOf, stepAt } from "./chart.js";
import { byId, clamp } from "./dom.js";

const FEWEST_STEPS_SHOWN = 8;

export class Timeline {
  view = [0, 1]; // the steps shown, the last excluded
  #steps = 1;
  #step = 0;
  #keep = [0, 1];
  #dragged = null; // the `end` of the kept range that is being dragged, 0 or 1, and its `step`
  #stretches = [];
  #width = 0;
  #on;

  /** `on` has `intent(action)`, `seek(step)`, `keep(end, step)` and `view()`. */
  constructor(on) {
    this.#on = on;
    const charts = byId("charts");
    charts.onpointerdown = (event) => event.button === 0 && event.target.closest("#timeline, .plot, #axis") && this.#drag(event);
    charts.onwheel = (event) => {
      if (!event.ctrlKey) return; // a pinch counts as this too
      event.preventDefault();
      on.intent(() => this.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), Math.round(this.#stepAt(event))));
    };
    new ResizeObserver(([{ contentRect }]) => {
      this.#width = contentRect.width;
      this.#drawCursor();
    }).observe(byId("timeline"));
  }

  open(steps) {
    this.#steps = steps;
    this.#step = 0;
    this.#dragged = null;
    byId("timeline").ariaValueMax = steps - 1;
    this.#setView(0, steps);
  }

  /** Each stretch has `start`, `stop`, `kind` (its class) and `title`. */
  mark(stretches, [start, stop]) {
    this.#stretches = stretches;
    this.#keep = [start, Math.min(stop ?? Infinity, this.#steps)];
    this.#draw();
  }

  /** Moves the cursor, and the view if the cursor leaves it. */
  show(step) {
    const [start, stop] = this.view;
    this.#step = step;
    if (step < start || step >= stop) {
      this.#setView(step - Math.floor((stop - start) * (step < start ? 0.9 : 0.1)), stop - start);
    }
    byId("timeline").ariaValueNow = step;
    this.#drawCursor();
  }

  zoom(factor, around = this.#step) {
    const [start, stop] = this.view;
    const round = factor < 1 ? Math.floor : Math.ceil;
    const span = Math.min(Math.max(round((stop - start) * factor), FEWEST_STEPS_SHOWN), this.#steps);
    this.#setView(around - Math.floor((around - start) * (span / (stop - start))), span);
  }

  #setView(start, span) {
    start = clamp(start, 0, this.#steps - span);
    this.view = [start, start + span];
    byId("zoom-out").ariaDisabled = span === this.#steps;
    byId("zoom-in").ariaDisabled = span <= FEWEST_STEPS_SHOWN;
    this.#draw();
    this.#on.view();
  }

  #stepAt(event) {
    return stepAt(event, byId("timeline"), this.view);
  }

  #drag(pressed) {
    const timeline = byId("timeline");
    const end = ["start-handle", "stop-handle"].indexOf(pressed.target.id);
    const move = (event) => {
      const step = this.#stepAt(event);
      if (end < 0) return this.#on.seek(Math.min(Math.floor(step), this.view[1] - 1));
      if (!this.#dragged) return; // another episode has been opened since
      const [least, most] = end ? [this.#keep[0] + 1, this.#steps] : [0, this.#keep[1] - 1];
      this.#dragged.step = clamp(Math.round(step), least, most);
      this.#draw();
      this.#on.seek(this.#dragged.step - end);
    };
    const release = () => {
      const dragged = this.#dragged;
      this.#dragged = null;
      if (dragged && dragged.step !== this.#keep[end]) this.#on.keep(end, dragged.step);
    };
    timeline.setPointerCapture(pressed.pointerId);
    timeline.onpointermove = (event) => this.#on.intent(() => move(event));
    timeline.onlostpointercapture = () => {
      timeline.onpointermove = null;
      this.#on.intent(release);
    };
    this.#on.intent(() => (end < 0 ? move(pressed) : (this.#dragged = { end, step: this.#keep[end] })));
  }

  #draw() {
    const title = "Outside the range that the edit keeps";
    const keep = this.#dragged ? this.#keep.with(this.#dragged.end, this.#dragged.step) : this.#keep;
    const edited = [[0, keep[0]], [keep[1], this.#steps]].map(
      ([start, stop]) => ({ start, stop, kind: "edited", title }),
    );
    const bands = [...this.#stretches, ...edited]
      .map((stretch) => band(stretch, this.view, { className: stretch.kind, title: stretch.title }))
      .filter(({ hidden }) => !hidden);
    byId("stretches").replaceChildren(...bands);
    for (const [end, id] of ["start-handle", "stop-handle"].entries()) {
      const share = shareOf(keep[end], this.view);
      byId(id).hidden = share < 0 || share > 1;
      byId(id).style.left = `${100 * share}%`;
    }
    this.#drawCursor();
  }

  #drawCursor() {
    const share = shareOf(this.#step + 0.5, this.view);
    byId("cursor").hidden = share < 0 || share > 1;
    byId("cursor").style.transform = `translateX(${share * this.#width}px)`;
  }
}
