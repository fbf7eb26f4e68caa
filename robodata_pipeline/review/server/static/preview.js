// Plays the episode under the pointer in a small window beside its strip, from the frame that is pointed at.

import { byId, clamp, wait } from "./dom.js";
import { Frames } from "./frames.js";
import { UNKNOWN_FPS } from "./pace.js";
import { get } from "./server.js";

const SPEED = 3;
const SHOWN_A_SECOND = 15;
const WAIT = 200; // milliseconds before it starts, so that a passing pointer starts nothing
const SEEN_AFTER = 1000; // milliseconds of playing
const GAP = 8; // pixels

export class Preview {
  #image = null; // the strip's frame that the pointer is on
  #followsPointer = false; // not after a key, which may scroll the list beneath a resting pointer
  #on;

  /** `on` has `pointed(number)` and `seen(number)`. */
  constructor(on) {
    this.#on = on;
    const follow = ({ target }) => {
      if (!this.#followsPointer) return;
      const line = target.closest("tr");
      if (line) on.pointed(Number(line.dataset.episode));
      this.#pointAt(target.closest(".strip img"));
    };
    for (const type of ["pointermove", "wheel", "keydown"]) {
      addEventListener(type, () => (this.#followsPointer = type !== "keydown"), true);
    }
    for (const type of ["click", "keydown"]) addEventListener(type, () => this.#pointAt(null), true);
    Object.assign(byId("rows"), { onpointermove: follow, onpointerover: follow, onpointerleave: () => this.#pointAt(null) });
  }

  async #pointAt(image) {
    if (image === this.#image) return;
    if (image?.parentNode !== this.#image?.parentNode) byId("preview").hidden = true;
    this.#image = image;
    await wait(WAIT);
    // A failure needs no word here: opening the episode says what is wrong with it.
    if (image && this.#isOn(image)) await this.#play(image).catch(() => (byId("preview").hidden = true));
  }

  #isOn(image) {
    return image === this.#image && image.isConnected;
  }

  async #play(image) {
    const strip = image.parentNode;
    const { recording } = await get(`episodes/${strip.dataset.episode}`);
    const { episode, steps, cameras } = recording;
    const rate = SPEED * (recording.fps ?? UNKNOWN_FPS);
    const stride = Math.ceil(rate / SHOWN_A_SECOND);
    const frames = new Frames(recording);
    const began = performance.now();
    let step = Math.floor((steps * [...strip.children].indexOf(image)) / strip.children.length);
    try {
      while (this.#isOn(image)) {
        const [pictures] = await Promise.all([frames.at(step, stride), wait((1000 * stride) / rate)]);
        const picture = pictures[cameras.indexOf(strip.dataset.camera)];
        if (picture && this.#isOn(image)) show(picture, step / (steps - 1 || 1), strip);
        if (performance.now() - began > SEEN_AFTER) this.#on.seen(episode);
        step = step + stride < steps ? step + stride : 0;
      }
    } finally {
      frames.close();
    }
  }
}

/** Draws a picture below the strip, or above its row if there is no room. */
function show(picture, share, strip) {
  const preview = byId("preview");
  const [canvas, progress] = preview.children;
  Object.assign(canvas, { width: picture.width, height: picture.height });
  canvas.getContext("2d").drawImage(picture, 0, 0);
  progress.value = share;
  preview.hidden = false;
  const { left, width, top, bottom } = strip.parentNode.getBoundingClientRect();
  const { offsetWidth, offsetHeight } = preview;
  const fitsBelow = bottom + GAP + offsetHeight < innerHeight;
  preview.style.top = `${Math.max(fitsBelow ? bottom + GAP : top - GAP - offsetHeight, 0)}px`;
  preview.style.left = `${clamp(left + (width - offsetWidth) / 2, 0, innerWidth - offsetWidth)}px`;
}
