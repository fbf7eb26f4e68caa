// Decides at once whether a key is text or a shortcut. That depends on where the cursor is, and so
// on earlier keys, but never on the server.

const REPEATING = /^(arrow.*|[jkz+=-])$/; // the shortcuts that go on while their key is held

/** `shortcuts` has a handler for each key, by its name in lower case. */
export function listenToKeys(shortcuts) {
  let wasText = false; // whether the latest key was pressed in a field

  function onKey(event) {
    const { target, repeat } = event;
    const isText = target.matches("input:not([type=checkbox])");
    if (!repeat) wasText = isText;
    if (isText !== wasText) {
      // A key that is held after it has entered or left a field: E must not type "eee".
      event.stopPropagation();
      return event.preventDefault();
    }
    if (isText) return;
    const key = nameOf(event);
    if (!Object.hasOwn(shortcuts, key) || isTheBrowsers(event, key)) return;
    event.preventDefault();
    event.stopPropagation();
    if (!repeat || REPEATING.test(key)) shortcuts[key](event);
  }

  addEventListener("keydown", onKey, { capture: true });
  // After a click, Space should play, and not press that control again.
  addEventListener("click", ({ target, detail }) => detail && target.closest("button, [type=checkbox]")?.blur(), true);
  addEventListener("change", ({ target }) => target.matches("select") && target.blur());
}

/** A letter of another script counts as the Latin one that has its place on the keyboard. */
function nameOf({ key, code }) {
  const isOtherScript = /^[\p{L}\p{M}]$/u.test(key) && !/\p{Script=Latin}/u.test(key);
  return (isOtherScript ? code.replace(/^Key/, "") : key).toLowerCase();
}

/** Tells whether the key means something to the browser here, as Ctrl+D does anywhere. */
function isTheBrowsers(event, key) {
  const { target, altKey, ctrlKey, metaKey } = event;
  if (key === "escape") return document.querySelector(":popover-open") !== null;
  if ([" ", "enter"].includes(key) && target.matches("a, button, input, select")) return true;
  if (key.startsWith("arrow") && target.matches("select")) return true;
  if (event.getModifierState("AltGraph")) return /^[a-z]$/.test(key); // some layouts need it for "/"
  return altKey || ((ctrlKey || metaKey) && key !== "z");
}
