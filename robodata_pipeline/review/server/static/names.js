// What the page calls an episode. Long names lose what they all have in common, so that what differs stays in view.

const SHORT = 16; // shared characters that are worth no "…"

/** Tells whether an episode's number is a long hash, as in a collection. */
export const isHashed = (number) => number >= 1e15;

/** Gives an episode's number, or its name if the number is a long hash. */
export const handleOf = (row) => (isHashed(row.episode) && row.name.includes("#") ? row.name : row.episode);

/** Gives an episode's name if that says more than its handle. The name is "." if the source's folder is the episode. */
export const ownName = (row) => ([`episode ${row.episode}`, handleOf(row), "."].includes(row.name) ? "" : row.name);

/** Gives a Map from each of these names to its short form. It cuts only between their words. */
export function shortNames(names) {
  const split = names.map((name) => name.split(/(?<=[/_ .-])|(?=#)/));
  const shorten = (words) => {
    const isShared = (at) => split.every((others) => others.at(at) === words.at(at));
    let [short, shared] = ["", ""];
    const cut = () => (shared.length > SHORT ? "…" : shared);
    for (const [at, word] of words.entries()) {
      if (isShared(at) || isShared(at - words.length)) shared += word;
      else [short, shared] = [short + cut() + word, ""];
    }
    return short + cut();
  };
  const short = split.map(shorten);
  const areDistinct = names.length > 1 && new Set(short).size === names.length;
  return new Map(names.map((name, at) => [name, areDistinct ? short[at] : name]));
}
