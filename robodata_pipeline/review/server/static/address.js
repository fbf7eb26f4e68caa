// Keeps the view, the filters and the sort in the address's query, and the open episode after its `#`.

import { base } from "./server.js";

export const episodeInAddress = () => (/^#\d+$/.test(location.hash) ? Number(location.hash.slice(1)) : null);

/** `how` is "pushState", which the Back button undoes, or "replaceState". Null names no episode. */
export function putEpisodeInAddress(number, how) {
  history[how](null, "", `${base}${location.search}${number === null ? "" : `#${number}`}`);
}

/** Gives the `defaults`, with each value that the address has in their place. */
export function choicesInAddress(defaults) {
  const given = new URLSearchParams(location.search);
  return Object.fromEntries(Object.entries(defaults).map(([name, usual]) => [name, given.get(name) ?? usual]));
}

/** Writes those of the `choices` that differ from the `defaults`. */
export function putChoicesInAddress(choices, defaults) {
  const names = Object.keys(defaults).filter((name) => choices[name] !== defaults[name]);
  const query = String(new URLSearchParams(names.map((name) => [name, choices[name]])));
  history.replaceState(null, "", `${base}${query && `?${query}`}${location.hash}`);
}
