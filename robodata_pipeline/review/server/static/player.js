// Shows one step at a time. All cameras and the cursor change in the same instant, or none does.

import { byId, clamp, element } from "./dom.js";
import { Frames } from "./frames.js";

const UNKNOWN_FPS = 10;
const MOST_SHOWN_A_SECOND = 60;
const LATE = 250; // milliseconds; after a longer stall it does not hurry to catch up

const nextPaint = () => new Promise(requestAnimationFrame);

export class Player {
  step = 0; // where the user has asked to be, which the pictures may not have reached yet
  #recording = null;
  #frames;
  #onShow;
  #turn = 0; // counts commands, so that the work of an earlier one stops
  #isPlaying = false;
  #seeking = Promise.resolve();

  constructor(onShow) {
    this.#onShow = onShow;
    new ResizeObserver(() => this.#arrange()).observe(byId("cameras"));
  }

  get fps() {
    return this.#recording?.fps ?? UNKNOWN_FPS;
  }

  /** `recording` has `episode`, `steps`, `fps` and `cameras`. Null closes it. */
  open(recording, step = 0) {
    this.#stop();
    this.#frames?.close();
    this.#recording = recording;
    if (!recording) return;
    this.#frames = new Frames(recording);
    const figures = recording.cameras.map((label) =>
      element("figure", {}, element("canvas"), element("figcaption", {}, label)),
    );
    byId("cameras").replaceChildren(...figures);
    this.#arrange();
    this.seek(step);
  }

  /** Seeks wait in line, and all but the last are skipped, so that scrubbing piles up no work. */
  seek(step) {
    if (!this.#recording) return;
    const turn = this.#stop();
    const frames = this.#frames;
    const wanted = (this.step = clamp(step, 0, this.#recording.steps - 1));
    const show = async () => {
      if (turn !== this.#turn) return;
      // The cursor moves even without its pictures, since I and O go by it.
      const pictures = await frames.at(wanted).catch((error) => reportError(error) ?? Array(frames.cameras).fill(null));
      if (this.#recording && frames === this.#frames && !this.#isPlaying) this.#show(wanted, pictures);
    };
    this.#seeking = this.#seeking.then(show).catch(reportError);
  }

  async toggle() {
    if (!this.#recording) return;
    if (this.#isPlaying) return void this.#stop();
    const turn = this.#stop();
    this.#setPlaying(true);
    try {
      await this.#seeking;
      await this.#play(turn);
    } finally {
      if (turn === this.#turn) this.#stop();
    }
  }

  async #play(turn) {
    if (turn !== this.#turn) return;
    const last = this.#recording.steps - 1;
    let step = this.step === last ? 0 : this.step;
    let due = -Infinity;
    while (true) {
      const rate = this.fps * byId("speed").value;
      const stride = Math.ceil(rate / MOST_SHOWN_A_SECOND);
      const pictures = await this.#frames.at(step, stride);
      let now;
      do now = await nextPaint();
      while (now < due - 2 && turn === this.#turn); // paints come a little early or late
      if (turn !== this.#turn) return;
      this.#show((this.step = step), pictures);
      if (step === last) return;
      due = (now - due > LATE ? now : due) + (1000 * stride) / rate;
      step = Math.min(step + stride, last);
    }
  }

  #stop() {
    this.#setPlaying(false);
    return ++this.#turn;
  }

  #setPlaying(isPlaying) {
    this.#isPlaying = isPlaying;
    byId("play").ariaLabel = isPlaying ? "Pause" : "Play";
  }

  #show(step, pictures) {
    for (const [camera, picture] of pictures.entries()) {
      const figure = byId("cameras").children[camera];
      const canvas = figure.firstChild;
      figure.classList.toggle("empty", !picture);
      if (picture && (canvas.width !== picture.width || canvas.height !== picture.height)) {
        Object.assign(canvas, { width: picture.width, height: picture.height });
      }
      if (picture) canvas.getContext("2d").drawImage(picture, 0, 0);
      else canvas.getContext("2d").reset();
    }
    this.#onShow(step);
  }

  /** Chooses the number of columns that makes pictures of 4:3 largest. */
  #arrange() {
    const { clientWidth, clientHeight, childElementCount, style } = byId("cameras");
    const width = (across) =>
      Math.min(clientWidth / across, (clientHeight / Math.ceil(childElementCount / across)) * (4 / 3));
    let best = 1;
    for (let across = 2; across <= childElementCount; across++) {
      if (width(across) > width(best)) best = across;
    }
    style.setProperty("--across", best);
  }
}
