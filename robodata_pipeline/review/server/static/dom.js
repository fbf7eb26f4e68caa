// What every part of the page uses: elements, and the lines that tell of problems.

export const byId = (id) => document.getElementById(id);

/** The only way in which the page makes elements. A string among `children` stays text. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * Makes the children of `parent` like these, but keeps the elements that are there.
 * A click is lost if its element is replaced between the press and the release.
 * One with a `data-key` is filled by other code, and stays as it is for as long as its key does.
 */
export function redraw(parent, children) {
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
  for (const [at, fresh] of children.entries()) {
    const old = parent.childNodes[at];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName || old.dataset?.key !== fresh.dataset?.key) old.replaceWith(fresh);
    else if (old instanceof Text) {
      if (old.data !== fresh.data) old.data = fresh.data;
    } else if (!old.dataset.key) {
      for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      old.onclick = fresh.onclick;
      redraw(old, [...fresh.childNodes]);
    }
  }
}

export const badge = (text, tone = "") => element("span", { className: `badge ${tone}` }, text);
export const spaced = (key) => key.replaceAll("_", " ");
export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
export const wait = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Tells whether a key is Enter or Esc, and is not meant for an input method. */
export const endsTyping = ({ key, isComposing, keyCode }) => !isComposing && keyCode !== 229 && ["Enter", "Escape"].includes(key);

const problems = new Map(); // by topic

/** Shows a problem until its topic is given an empty text. */
export function showProblem(topic, text) {
  if (text === (problems.get(topic) ?? "")) return;
  if (text) problems.set(topic, text);
  else problems.delete(topic);
  const lines = [...problems].map(([topic, text]) => {
    const dismiss = element("button", { onclick: () => showProblem(topic, "") }, "Dismiss");
    return element("p", {}, element("span", {}, text), ...(topic === text ? [dismiss] : []));
  });
  redraw(byId("problem"), lines);
  byId("problem").hidden = !lines.length;
}

/** Tells of something that went wrong once. It stays until the user dismisses it. */
export const showFailure = (text) => showProblem(text, text);
export const showsFailure = () => [...problems].some(([topic, text]) => topic === text);
