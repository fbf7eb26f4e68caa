// What every part of the page uses: elements, requests and the line for problems.

export const byId = (id) => document.getElementById(id);

/** The only way in which the page makes elements. A string among `children` stays text. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const badge = (text, tone = "") => element("span", { className: `badge ${tone}` }, text);
export const spaced = (key) => key.replaceAll("_", " ");
export const count = (number) => number.toLocaleString("en");
export const clamp = (value, least, most) => Math.max(least, Math.min(most, value));

export const UNREACHABLE = "The server does not answer. Start `robodata review` again.";

export async function request(path, query = {}, options = {}) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const get = async (path, query) => (await request(path, query)).json();

export async function post(path, values = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, {}, { method: "POST", headers, body: JSON.stringify(values) })).json();
}

export function showProblem(text) {
  byId("problem").textContent = text;
  byId("problem").hidden = !text;
}

/** Wraps an async function so that a call which a later one overtook gives undefined. */
export function latestOnly(load) {
  let calls = 0;
  return async (...given) => {
    const call = ++calls;
    const result = await load(...given);
    return call === calls ? result : undefined;
  };
}
