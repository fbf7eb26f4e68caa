// Asks the server. Whatever reads or writes edits takes turns, so that no answer overtakes another,
// and is asked again until the server is back. Frames and plots are asked for at any time.

import { showProblem } from "./dom.js";

const RETRY_EVERY = 1000; // milliseconds
const DOWN =
  "The server does not answer. Your edits and keys wait in this tab. " +
  "Start `robodata review` again on the same port, and open its address in a new tab.";
const RESTARTED =
  "The server was restarted, and has a new address. Open that in a new tab of this browser. " +
  "This tab then saves its edits and goes on.";

/** Sends "return" when the server answers again. */
export const server = new EventTarget();

/** The page's path, which holds the server's secret. */
export let base = location.pathname;

export class Unreachable extends Error {}

let line = Promise.resolve();
let retryNow = () => {};

/** Gives the body of the answer as a Blob. */
export async function request(path, query = {}, options = {}) {
  let response, body;
  try {
    response = await fetch(`${base}api/${path}?${new URLSearchParams(query)}`, options);
    body = await response.blob();
  } catch {
    throw new Unreachable(DOWN);
  }
  if (response.status === 403) throw new Unreachable(RESTARTED);
  if (!response.ok) throw new Error(await body.text());
  return body;
}

export const get = async (...given) => JSON.parse(await (await request(...given)).text());

export function post(path, values = {}) {
  const headers = { "Content-Type": "application/json" };
  return get(path, {}, { method: "POST", headers, body: JSON.stringify(values) });
}

/** Runs `ask` when all earlier ones are done, and again for as long as the server is unreachable. */
export function inTurn(ask) {
  const answer = line.then(() => persistently(ask));
  line = answer.catch(() => {});
  return answer;
}

async function persistently(ask) {
  let hasFailed = false;
  try {
    while (true) {
      try {
        return await ask();
      } catch (error) {
        if (!(error instanceof Unreachable)) throw error;
        hasFailed = true;
        showProblem("server", error.message);
        await new Promise((resolve) => setTimeout((retryNow = resolve), RETRY_EVERY));
      }
    }
  } finally {
    showProblem("server", "");
    if (hasFailed) server.dispatchEvent(new Event("return"));
  }
}

/**
 * Tells this dataset's older tabs the address of this one, and takes that of any newer tab.
 * A channel reaches only the pages of one host and port.
 */
export function shareAddress(datasetId) {
  const channel = new BroadcastChannel(datasetId);
  channel.postMessage(base);
  channel.onmessage = ({ data }) => {
    base = data;
    history.replaceState(null, "", base + location.search + location.hash);
    retryNow();
  };
}
