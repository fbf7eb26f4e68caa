// The episodes that have been watched or judged. The server remembers them.

import { get, post } from "./server.js";

export class Seen {
  numbers = new Set();
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  async load() {
    this.numbers = new Set(await get("seen"));
  }

  add(number) {
    if (this.numbers.has(number)) return;
    this.numbers.add(number);
    this.#onChange();
    post(`episodes/${number}/seen`).catch(() => {}); // a mark that is lost only has an episode watched twice
  }
}
