// An episode's frames: fetched in batches, and decoded a little ahead of the cursor.

import { request } from "./server.js";

const BATCH = 16; // steps
const BATCHES_KEPT = 64;
const DECODED_AHEAD = 6; // steps

export class Frames {
  #batches = new Map(); // by first step, least recently used first: a promise of Blobs
  #decoded = new Map(); // by step: a promise of an ImageBitmap, or null, for each camera

  constructor({ episode, steps, cameras }) {
    Object.assign(this, { episode, steps, cameras: cameras.length });
  }

  /** Each camera's picture of `step`. It is valid until the next call. */
  async at(step, stride = 0) {
    if (!this.cameras) return [];
    const coming = Array.from({ length: DECODED_AHEAD }, (_, ahead) => step + ahead * stride);
    this.#keepOnly(coming);
    for (const one of coming.filter((one) => one < this.steps)) {
      if (!this.#decoded.has(one)) this.#decoded.set(one, this.#decode(one));
    }
    const further = coming.at(-1) + BATCH;
    if (stride && further < this.steps) this.#batch(further);
    return this.#decoded.get(step);
  }

  close() {
    this.#keepOnly([]);
  }

  #keepOnly(steps) {
    for (const [step, pictures] of this.#decoded) {
      if (steps.includes(step)) continue;
      this.#decoded.delete(step);
      pictures.then((all) => all.forEach((picture) => picture?.close()), () => {});
    }
  }

  async #decode(step) {
    const first = (step % BATCH) * this.cameras;
    const files = (await this.#batch(step)).slice(first, first + this.cameras);
    const options = { colorSpaceConversion: "none" }; // trainers ignore colour profiles too
    return Promise.all(files.map((file) => createImageBitmap(file, options).catch(() => null)));
  }

  #batch(step) {
    const start = step - (step % BATCH);
    const batch = this.#batches.get(start) ?? this.#fetch(start);
    this.#batches.delete(start);
    this.#batches.set(start, batch);
    if (this.#batches.size > BATCHES_KEPT) this.#batches.delete(this.#batches.keys().next().value);
    return batch;
  }

  /** The answer is the size of each image, by step and then by camera, followed by the images. */
  async #fetch(start) {
    const stop = Math.min(start + BATCH, this.steps);
    try {
      const body = await request(`episodes/${this.episode}/frames`, { start, stop });
      let end = 4 * (stop - start) * this.cameras;
      const sizes = new Uint32Array(await body.slice(0, end).arrayBuffer());
      return Array.from(sizes, (size) => body.slice(end, (end += size)));
    } catch (error) {
      this.#batches.delete(start); // so that the next try asks again
      this.close();
      throw error;
    }
  }
}
