// Edits a text field as the browser would have, had the field had the cursor when a key was pressed.

const BACKWARD = ["Backspace", "ArrowLeft", "ArrowUp", "Home"];
const FORWARD = ["Delete", "ArrowRight", "ArrowDown", "End"];
const TO_THE_EDGE = ["ArrowUp", "Home", "ArrowDown", "End"];

export function insertText(field, text) {
  field.setRangeText(text.replace(/\r?\n/g, " "), field.selectionStart, field.selectionEnd, "end");
}

/** Takes the keys that move, select or delete. Any other key does nothing. */
export function pressKey(field, event) {
  const { key, code, shiftKey, ctrlKey, metaKey, altKey } = event;
  const { value, selectionStart: start, selectionEnd: end } = field;
  const isA = /^[a-z]$/i.test(key) ? key.toLowerCase() === "a" : code === "KeyA";
  if (isA && (ctrlKey || metaKey) && !altKey) return field.setSelectionRange(0, value.length);
  const isBackward = BACKWARD.includes(key);
  if (!isBackward && !FORWARD.includes(key)) return;

  const [anchor, caret] = field.selectionDirection === "backward" ? [end, start] : [start, end];
  const unit = TO_THE_EDGE.includes(key) || metaKey ? "line" : ctrlKey || altKey ? "word" : "grapheme";
  let reached = nextBoundary(value, caret, unit, isBackward);
  if (key === "Backspace" || key === "Delete") {
    const range = start < end ? [start, end] : [Math.min(caret, reached), Math.max(caret, reached)];
    return field.setRangeText("", ...range, "end");
  }
  if (!shiftKey && start < end && unit === "grapheme") reached = isBackward ? start : end;
  const from = shiftKey ? anchor : reached;
  field.setSelectionRange(Math.min(from, reached), Math.max(from, reached), reached < from ? "backward" : "forward");
}

function nextBoundary(text, caret, granularity, isBackward) {
  const segments = granularity === "line" ? [] : [...new Intl.Segmenter([], { granularity }).segment(text)];
  const units = segments.filter(({ segment }) => granularity === "grapheme" || segment.trim());
  if (isBackward) return units.findLast(({ index }) => index < caret)?.index ?? 0;
  return units.map(({ index, segment }) => index + segment.length).find((end) => end > caret) ?? text.length;
}
