// Decides when playback shows its next picture, and how many steps it skips to get there.
// Fast playback keeps to the clock, with fewer pictures if need be. Other speeds wait for each one.

export const UNKNOWN_FPS = 10; // the rate at which a recording without one plays

const MOST_A_SECOND = 60; // pictures
const MOST_WHEN_FAST = 30;
const FEWEST_A_SECOND = 4;
const LATE = 150; // milliseconds, like those below
const LONGEST_SKIP = 1000; // a bag must be read up to each step, so chasing the clock would only wait longer
const RECOVERY = 3000; // of being on time, after which it tries more pictures again

export class Pace {
  #fps;
  #speed;
  #due = null; // when the next picture should show
  #thinning = 1; // a power of two, so that the steps which were fetched ahead still serve
  #thinnedAt = -Infinity;

  /** `speed()` gives the present multiple of the recording's rate. */
  constructor(fps, speed) {
    this.#fps = fps;
    this.#speed = speed;
  }

  get #rate() {
    return this.#fps * this.#speed();
  }

  /** The distance between the steps that are shown. */
  get stride() {
    if (this.#speed() <= 1) return Math.ceil(this.#rate / MOST_A_SECOND);
    return Math.max(Math.round(this.#rate / MOST_WHEN_FAST), 1) * this.#thinning;
  }

  isDue(now) {
    return now >= this.#due - 2; // paints come a little early or late
  }

  /** Takes the time at which a picture was shown, and gives the number of steps to the next. */
  advance(now) {
    const lateness = now - (this.#due ?? now);
    const isLate = lateness > LATE;
    if (this.#speed() > 1) this.#adapt(now, isLate);
    const interval = (1000 * this.stride) / this.#rate;
    const owed = !isLate ? lateness : this.#speed() > 1 ? Math.min(lateness, LONGEST_SKIP) : 0;
    const strides = isLate ? 1 + Math.floor(owed / interval) : 1;
    this.#due = now - owed + strides * interval;
    return strides * this.stride;
  }

  #adapt(now, isLate) {
    if (!isLate && now - this.#thinnedAt < RECOVERY) return;
    this.#thinnedAt = now;
    if (!isLate) this.#thinning = Math.max(this.#thinning / 2, 1);
    else if (this.#rate / this.stride >= 2 * FEWEST_A_SECOND) this.#thinning *= 2;
  }
}
