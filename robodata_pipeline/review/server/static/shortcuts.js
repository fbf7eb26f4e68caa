// Says what each key means, with an episode open and in the list.

import { byId } from "./dom.js";
import { intend, queued } from "./intents.js";

/** Gives a handler for each key, by its name in lower case. */
export function shortcuts(actions, list, view) {
  const { selection } = list;
  const { player, subtasks } = view;

  /** Makes a handler that acts on the episode which is open by its turn, or else on the list. */
  const either = (inEpisode, inList) => (event) =>
    intend(async () => {
      if (view.number === null) return inList(event);
      await view.loading;
      if (view.shown) return inEpisode(event);
    });
  const onEpisode = (action) => (event) => view.whenShown(() => action(event));
  const onList = (action) => queued(() => view.number === null && action());

  const judgeAndMoveOn = (verdict) =>
    either(
      () => {
        actions.judge(view.number, verdict);
        return actions.goToNeighbour(1);
      },
      () => {
        if (!selection.isEmpty) return selection.judge(verdict);
        actions.judge(list.current, verdict);
        return list.moveCursor(1);
      },
    );
  const vertical = (direction) =>
    queued(() =>
      view.number === null && list.isGallery ? list.moveCursor(direction * list.across) : actions.goToNeighbour(direction),
    );
  const horizontal = (direction) =>
    either(
      ({ shiftKey }) => player.seek(player.step + direction * (shiftKey ? Math.max(Math.round(player.fps), 1) : 1)),
      () => list.isGallery && list.moveCursor(direction),
    );

  return {
    arrowdown: vertical(1),
    arrowup: vertical(-1),
    arrowright: horizontal(1),
    arrowleft: horizontal(-1),
    j: queued(() => actions.goToNeighbour(1)),
    k: queued(() => actions.goToNeighbour(-1)),
    z: ({ shiftKey }) => intend(() => actions.travel(shiftKey ? "redo" : "undo")),
    escape: queued(() => (view.number === null ? selection.clear() : actions.goTo(null))),
    s: judgeAndMoveOn(true),
    x: judgeAndMoveOn(false),
    d: either(
      () => actions.toggleDrop(view.number),
      () => (selection.isEmpty ? actions.toggleDrop(list.current) : selection.toggleDrop()),
    ),
    " ": either(
      () => void player.toggle(),
      ({ shiftKey }) => list.row(list.current) && selection.toggle(list.current, shiftKey),
    ),
    c: either(
      () => player.cameras.enlargeNext(),
      () => list.nextCamera(),
    ),

    enter: onList(() => list.row(list.current) && actions.goTo(list.current)),
    a: onList(() => selection.selectAll()),
    g: onList(() => list.toggleView()),

    home: onEpisode(() => player.seek(0)),
    end: onEpisode(() => player.seek(Infinity)),
    f: onEpisode(() => view.nextFlag()),
    "+": onEpisode(() => view.timeline.zoom(0.5)),
    "=": onEpisode(() => view.timeline.zoom(0.5)),
    "-": onEpisode(() => view.timeline.zoom(2)),
    i: onEpisode(() => view.keepFromCursor()),
    o: onEpisode(() => view.keepToCursor()),
    p: onEpisode(() => view.toggleColumns()),
    "[": onEpisode(() => subtasks.moveEnd(0)),
    "]": onEpisode(() => subtasks.moveEnd(1)),
    delete: onEpisode(() => subtasks.remove()),
    backspace: onEpisode(() => subtasks.remove()),

    // These decide what the next key means, so they move the cursor at once.
    e: () => actions.editInstruction(),
    m: () => subtasks.mark(),
    n: () => subtasks.rename(),
    "/": () => {
      byId("search").focus();
      byId("search").select();
    },
    "?": () => byId("keys").togglePopover(),
  };
}
