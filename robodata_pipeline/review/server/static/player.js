// Shows one step at a time. All cameras and the cursor change in the same instant, or none does.

import { Cameras } from "./cameras.js";
import { byId, clamp } from "./dom.js";
import { Frames } from "./frames.js";
import { Pace, UNKNOWN_FPS } from "./pace.js";

const nextPaint = () => new Promise(requestAnimationFrame);

export class Player {
  step = 0; // where the user has asked to be, which the pictures may not have reached yet
  cameras = new Cameras();
  #recording = null;
  #frames;
  #onShow;
  #turn = 0; // counts commands, so that the work of an earlier one stops
  #isPlaying = false;
  #playsOn = false; // whether the next episode plays too: from Play until a pause or a seek
  #seeking = Promise.resolve();

  constructor(onShow) {
    this.#onShow = onShow;
  }

  get fps() {
    return this.#recording?.fps ?? UNKNOWN_FPS;
  }

  /** `recording` has `episode`, `steps`, `fps` and `cameras`. Null closes it. */
  open(recording) {
    this.#load(recording, 0, this.#playsOn);
  }

  /** Reads the open episode's pictures again, and carries on where it is. */
  reload(recording) {
    this.#load(recording, this.step, this.#isPlaying);
  }

  seek(step) {
    this.pause();
    if (this.#recording) this.#goTo(step);
  }

  pause() {
    this.#playsOn = false;
    if (this.#isPlaying) this.#stop();
  }

  toggle() {
    if (this.#isPlaying) this.pause();
    else if (this.#recording) this.#start();
  }

  #load(recording, step, plays) {
    this.#stop();
    this.#frames?.close();
    this.#recording = recording;
    if (!recording) return;
    this.#frames = new Frames(recording);
    this.cameras.open(recording.cameras);
    this.#goTo(step);
    if (plays) this.#start();
  }

  /** Seeks wait in line, and all but the last are skipped, so that scrubbing piles up no work. */
  #goTo(step) {
    const turn = this.#stop();
    const frames = this.#frames;
    const wanted = (this.step = clamp(step, 0, this.#recording.steps - 1));
    const show = async () => {
      if (turn !== this.#turn) return;
      // The cursor moves even without its pictures, since I and O go by it.
      const pictures = await frames.at(wanted).catch((error) => reportError(error) ?? Array(frames.cameras).fill(null));
      if (this.#recording && frames === this.#frames) this.#show(wanted, pictures);
    };
    this.#seeking = this.#seeking.then(show).catch(reportError);
  }

  async #start() {
    const turn = this.#turn;
    this.#playsOn = true;
    this.#setPlaying(true);
    try {
      await this.#seeking;
      if (turn === this.#turn) await this.#play(turn);
    } finally {
      if (turn === this.#turn) this.#stop();
    }
  }

  async #play(turn) {
    const last = this.#recording.steps - 1;
    const pace = new Pace(this.fps, () => Number(byId("speed").value));
    let step = this.step === last ? 0 : this.step;
    while (true) {
      const pictures = await this.#frames.at(step, pace.stride);
      let now;
      do now = await nextPaint();
      while (!pace.isDue(now) && turn === this.#turn);
      if (turn !== this.#turn) return;
      this.#show((this.step = step), pictures);
      if (step === last) return;
      step = Math.min(step + pace.advance(now), last);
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
    this.cameras.show(pictures);
    this.#onShow(step);
  }
}
