// Shows how far the server has come with measuring, which goes on while the user works.

import { byId, wait } from "./dom.js";
import { get } from "./server.js";

const POLL_EVERY = 500; // milliseconds

let isFollowing = false;

/** Shows the progress until measuring ends, and then calls `ended`. It takes no turn, so it delays no edit. */
export async function followMeasuring(ended = () => {}) {
  if (isFollowing) return;
  isFollowing = true;
  const badge = byId("measuring");
  try {
    let activity;
    while ((activity = await get("progress"))) {
      const share = activity.share === null ? "" : ` ${Math.floor(activity.share * 100)}%`;
      badge.textContent = `Measuring: ${activity.label.replace(/^./, (letter) => letter.toLowerCase())}${share}`;
      badge.hidden = false;
      await wait(POLL_EVERY);
    }
  } finally {
    badge.hidden = true;
    isFollowing = false;
  }
  ended();
}
