// The cameras' pictures: side by side as large as they fit, or one of them enlarged.

import { byId, element } from "./dom.js";

export class Cameras {
  #enlarged = -1; // the camera's position, if any; it outlasts the episode
  #shape = 4 / 3; // of the widest picture: its width over its height

  constructor() {
    new ResizeObserver(() => this.#arrange()).observe(byId("cameras"));
  }

  open(captions) {
    const figures = captions.map((caption, camera) => {
      const onclick = () => this.#enlarge(camera === this.#enlarged ? -1 : camera);
      return element("figure", { onclick }, element("canvas"), element("figcaption", {}, caption));
    });
    byId("cameras").replaceChildren(...figures);
    byId("enlarge").hidden = !figures.length;
    this.#enlarge(Math.min(this.#enlarged, figures.length - 1));
  }

  /** Enlarges each camera in turn, and after the last one none. */
  enlargeNext() {
    this.#enlarge(this.#enlarged + 1 < byId("cameras").childElementCount ? this.#enlarged + 1 : -1);
  }

  shrink() {
    this.#enlarge(-1);
  }

  /** Draws an ImageBitmap, or null, for each camera. */
  show(pictures) {
    for (const [camera, picture] of pictures.entries()) {
      const figure = byId("cameras").children[camera];
      const canvas = figure.firstChild;
      figure.classList.toggle("empty", !picture);
      if (picture && (canvas.width !== picture.width || canvas.height !== picture.height)) {
        Object.assign(canvas, { width: picture.width, height: picture.height });
        this.#shape = Math.max(...pictures.filter(Boolean).map(({ width, height }) => width / height));
        this.#arrange();
      }
      if (picture) canvas.getContext("2d").drawImage(picture, 0, 0);
      else canvas.getContext("2d").reset();
    }
  }

  #enlarge(chosen) {
    this.#enlarged = chosen;
    for (const [camera, figure] of [...byId("cameras").children].entries()) {
      figure.classList.toggle("enlarged", camera === chosen);
    }
    byId("enlarge").ariaPressed = chosen >= 0;
    this.#arrange();
  }

  /** Chooses the number of columns that makes the pictures largest. episode.css does the rest. */
  #arrange() {
    const { clientWidth, childElementCount: count } = byId("cameras");
    const { clientHeight, style } = byId("player");
    const room = clientHeight * getComputedStyle(byId("player")).getPropertyValue("--cameras-share");
    const rows = (across) => Math.ceil(count / across);
    const width = (across) => Math.min(clientWidth / across, (room / rows(across)) * this.#shape);
    let best = 1;
    for (let across = 2; across <= count; across++) {
      if (width(across) > width(best)) best = across;
    }
    const layout = { count, across: best, down: rows(best), shape: this.#shape };
    for (const [name, value] of Object.entries(layout)) style.setProperty(`--${name}`, value);
  }
}
