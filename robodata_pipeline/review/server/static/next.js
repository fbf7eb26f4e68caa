// The commands that come after a review, each with a button that copies it.

import { byId, element, redraw } from "./dom.js";

export function drawNextCommands(commands) {
  byId("next-button").hidden = !commands.length;
  redraw(byId("commands"), commands.map(commandLine));
}

function commandLine(command) {
  const onclick = async ({ target }) => {
    await navigator.clipboard.writeText(command);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  };
  const words = command.split(/(?<= )/).map((word) => element("span", {}, word)); // so that no line breaks inside one
  return element("li", {}, element("code", {}, ...words), element("button", { onclick }, "Copy"));
}
