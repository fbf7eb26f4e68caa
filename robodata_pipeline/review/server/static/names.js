// Shortens long names by what they all have in common, so that what differs stays in view.

const SHORT = 24; // characters of a shared start or end that are worth no "…"

/** Gives a function that shortens any of these names. It cuts only between their words. */
export function shortener(names) {
  const split = names.map((name) => name.split(/(?<=[/#_ .-])/));
  const fewest = Math.min(...split.map((words) => words.length));
  const isShared = (at) => split.every((words) => words.at(at) === split[0].at(at));
  let [leading, trailing] = [0, 0];
  while (names.length > 1 && leading < fewest - 1 && isShared(leading)) leading++;
  while (names.length > 1 && leading + trailing < fewest - 1 && isShared(-1 - trailing)) trailing++;
  const start = split[0]?.slice(0, leading).join("") ?? "";
  const end = trailing ? split[0].slice(-trailing).join("") : "";
  const cut = (shared) => (shared.length > SHORT ? "…" : shared);
  return (name) => cut(start) + name.slice(start.length, name.length - end.length) + cut(end);
}
