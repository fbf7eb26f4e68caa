// An episode's frames: fetched in batches, and decoded a little ahead of the cursor.
// Only the steps that will be shown are fetched, so fast playback costs no more than slow.

import { request } from "./server.js";

const BATCH = 8; // steps
const STEPS_KEPT = 512;
const DECODED_AHEAD = 4; // steps

export class Frames {
  #files = new Map(); // by step, oldest first: a promise of a Blob for each camera
  #decoded = new Map(); // by step: a promise of an ImageBitmap, or null, for each camera

  constructor({ episode, steps, cameras }) {
    Object.assign(this, { episode, steps, cameras: cameras.length });
  }

  /**
   * Gives each camera's picture of `step`, which is valid until the next call.
   * With a `stride`, it also prepares the steps that follow at that distance from one another.
   */
  async at(step, stride = 0) {
    if (!this.cameras) return [];
    const coming = stride ? this.#every(stride, step, 2 * BATCH) : [step];
    const missing = coming.find((ahead) => !this.#files.has(ahead));
    if (missing !== undefined) this.#fetch(missing, stride || 1, stride ? BATCH : 1);
    const soon = coming.slice(0, DECODED_AHEAD).filter((ahead) => this.#files.has(ahead));
    this.#keepOnly(soon);
    for (const ahead of soon) {
      if (!this.#decoded.has(ahead)) this.#decoded.set(ahead, decode(this.#files.get(ahead)));
    }
    // Playback that began with nothing in hand would stall at its second step.
    const [pictures] = await Promise.all(soon.slice(0, 2).map((ahead) => this.#decoded.get(ahead)));
    return pictures;
  }

  close() {
    this.#keepOnly([]);
  }

  #every(stride, start, count) {
    return Array.from({ length: count }, (_, at) => start + at * stride).filter((step) => step < this.steps);
  }

  #keepOnly(steps) {
    for (const [step, pictures] of this.#decoded) {
      if (steps.includes(step)) continue;
      this.#decoded.delete(step);
      pictures.then((all) => all.forEach((picture) => picture?.close()), () => {});
    }
  }

  #fetch(start, stride, count) {
    for (const step of [...this.#files.keys()].slice(0, -STEPS_KEPT)) {
      if (Math.abs(step - start) > 2 * BATCH * stride) this.#files.delete(step);
    }
    const steps = this.#every(stride, start, count);
    const answer = request(`episodes/${this.episode}/frames`, { start, stop: steps.at(-1) + 1, stride });
    const batch = answer.then((body) => unpack(body, steps.length * this.cameras));
    for (const [at, step] of steps.entries()) {
      const files = batch.then((all) => all.slice(at * this.cameras, (at + 1) * this.cameras));
      this.#files.set(step, files);
      files.catch(() => {
        this.#files.delete(step); // so that the next try asks again
        this.close();
      });
    }
  }
}

/** The server sends the size of each image, by step and then by camera, followed by the images. */
async function unpack(body, images) {
  let end = 4 * images;
  const sizes = new Uint32Array(await body.slice(0, end).arrayBuffer());
  return Array.from(sizes, (size) => body.slice(end, (end += size)));
}

async function decode(files) {
  const options = { colorSpaceConversion: "none" }; // trainers ignore colour profiles too
  return Promise.all((await files).map((file) => createImageBitmap(file, options).catch(() => null)));
}
