// Makes the changed list of an episode's segments when a subtask is named, resized or deleted.
// A segment has `steps`, which is [start, stop], and any other keys, of which `subtask` is ours.
// A stop of null is the episode's end. No function changes the list that it is given.

import { clamp } from "./dom.js";

const isSubtask = (segment) => "subtask" in segment;
const hasLabel = (segment) => Object.keys(segment).length > 1;
const startOf = (segment) => segment.steps[0];
export const stopOf = (segment) => segment.steps[1] ?? Infinity;

/** Gives the position of the subtask that holds a step, or -1. As in a build, the later of two wins. */
export function subtaskAt(segments, step) {
  return segments.findLastIndex((segment) => isSubtask(segment) && startOf(segment) <= step && step < stopOf(segment));
}

/** Gives the position of the subtask whose start (`end` 0) or stop (1) should be moved to a step, or -1. */
export function subtaskNear(segments, step, end) {
  if (subtaskAt(segments, step) >= 0) return subtaskAt(segments, step);
  const [start, stop] = gapAround(segments, step, Infinity);
  return subtaskAt(segments, end ? start - 1 : stop);
}

/** Gives the steps around this one that belong to no subtask. */
export function gapAround(segments, step, steps) {
  const subtasks = segments.filter(isSubtask);
  return [
    Math.max(0, ...subtasks.map(stopOf).filter((stop) => stop <= step)),
    Math.min(steps, ...subtasks.map(startOf).filter((start) => start > step)),
  ];
}

/**
 * Adds a subtask from `start`, up to `stop` or the next subtask.
 * Within another subtask it takes over the rest of that one, with its other keys.
 */
export function withSubtask(segments, [start, stop], subtask) {
  const at = subtaskAt(segments, start);
  if (at < 0) {
    const steps = [start, gapAround(segments, start, stop)[1]];
    const next = segments.findIndex((segment) => startOf(segment) > start);
    return segments.toSpliced(next < 0 ? segments.length : next, 0, { steps, subtask });
  }
  const split = segments[at];
  const before = startOf(split) < start ? [{ ...split, steps: [startOf(split), start] }] : [];
  return segments.toSpliced(at, 1, ...before, { ...split, steps: split.steps.with(0, start), subtask });
}

/** Renames a subtask. Without a name, its segment stays only if it has other keys. */
export function withName(segments, at, name) {
  const { subtask, ...rest } = segments[at];
  return name ? segments.with(at, { ...segments[at], subtask: name }) : segments.with(at, rest).filter(hasLabel);
}

/** Moves a segment's start (`end` 0) or stop (1). A subtask that touches it there follows, and others stop it. */
export function withEnd(segments, at, end, step, steps) {
  const bounds = (segment) => [startOf(segment), Math.min(stopOf(segment), steps)];
  const own = bounds(segments[at]);
  const isNeighbour = (other) => isSubtask(segments[at]) && isSubtask(other) && bounds(other)[1 - end] === own[end];
  const neighbour = segments.findIndex(isNeighbour);
  const free = isSubtask(segments[at]) ? gapAround(segments, own[end] - end, steps)[end] : end * steps;
  const furthest = neighbour < 0 ? free : bounds(segments[neighbour])[end] + (end ? -1 : 1);
  const moved = end ? clamp(step, own[0] + 1, furthest) : clamp(step, furthest, own[1] - 1);
  if (moved === own[end]) return segments;
  const move = (segment, side) => ({ ...segment, steps: segment.steps.with(side, moved) });
  return segments.map((segment, other) => (other === at ? move(segment, end) : other === neighbour ? move(segment, 1 - end) : segment));
}
