// An episode's verdict is the tag `success` in its edit. A failure is dropped too, so that no build packs it.

import { element } from "./dom.js";

/** Gives true, false, or undefined for an episode that has not been judged. */
export const verdictOf = ({ tags }) => (typeof tags.success === "boolean" ? tags.success : undefined);

/** Gives the settings that change an edit to this verdict. Undefined takes the verdict back. */
export function withVerdict(edit, success) {
  const { success: _, ...others } = edit.tags;
  const tags = success === undefined ? others : { ...edit.tags, success };
  if (success === false) return { tags, drop: true };
  return verdictOf(edit) === false ? { tags, drop: false } : { tags };
}

/** Makes the two buttons that call `judge(verdict)`. The one that is pressed takes the verdict back. */
export function verdictButtons(edit, judge) {
  const button = (success, ariaLabel, key) => {
    const ariaPressed = verdictOf(edit) === success;
    const onclick = (event) => {
      event.stopPropagation();
      judge(ariaPressed ? undefined : success);
    };
    const title = ariaPressed ? "Take this back" : `${ariaLabel} (${key})`;
    return element("button", { className: success ? "success" : "failure", ariaLabel, ariaPressed, title, onclick, tabIndex: -1 });
  };
  return [button(true, "Success", "S"), button(false, "Failure", "X")];
}
