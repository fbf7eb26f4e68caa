// The one queue for all that the user does. A key or a click only adds an intent to it, and each
// intent runs when those before it are done. So it finds the page as it would with a server that
// answers at once: D after J waits for the next episode, and drops that one.

const queue = []; // the first is running

/** Sends "idle" whenever the last intent is done. */
export const intents = new EventTarget();

export const isBusy = () => queue.length > 0;

/** Runs `action` in its turn, which may be now. If it gives a promise, later ones wait for that. */
export async function intend(action) {
  if (queue.push(action) > 1) return;
  while (queue.length) {
    try {
      const result = queue[0]();
      if (result instanceof Promise) await result;
    } catch (error) {
      reportError(error);
    }
    queue.shift();
  }
  intents.dispatchEvent(new Event("idle"));
}

/** Makes a handler that waits its turn. */
export const queued = (action) => () => void intend(action);
