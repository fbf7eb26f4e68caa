"""Settles which dimensions an action form covers, and checks that it fits them."""

from collections.abc import Iterable, Mapping, Sequence

from robodata_pipeline.config.dataset import ActionFormSettings
from robodata_pipeline.core.batching import evenly_spread
from robodata_pipeline.core.deltas import EPISODES_JUDGED, delta_dimensions
from robodata_pipeline.core.dimensions import dimension_numbers
from robodata_pipeline.core.errors import RobodataError, some_of
from robodata_pipeline.core.quantities import (
    DELTAS,
    FORCES,
    POSITIONS,
    VELOCITIES,
    named_grippers,
    quantities,
)
from robodata_pipeline.core.source import SourceIndex
from robodata_pipeline.format.manifest import ActionForm
from robodata_pipeline.stats.blocks import Block

# Action dimensions, each with the state dimension that it is measured from.
Pairs = Sequence[Sequence[int]]

_TO_FORCE = "If the form does fit, add `force: true` to it (or --force-form)."


def resolve_form(
    settings: ActionFormSettings, source: SourceIndex, widths: tuple[int, int]
) -> ActionForm:
    """Works out which action dimensions are packed as delta or relative values.

    For relative actions, it also finds the state dimension that is subtracted from each.
    """
    kind, (state_width, action_width) = settings.kind, widths
    states, actions = source.state.names_for(state_width), source.action.names_for(action_width)
    if kind == "absolute":
        return ActionForm(kind=kind, dimensions=[], state_dimensions=[])

    if settings.dimensions:
        chosen = dimension_numbers(settings.dimensions, actions, action_width, "action")
    elif kind == "delta":
        chosen = list(range(action_width))
    else:
        grippers = named_grippers(source.action, action_width)
        chosen = [index for index in range(action_width) if index not in grippers]
        # Now, so that no one is asked for the dimensions of an action that cannot be relative.
        _check_alike(settings, source, widths, dict.fromkeys(chosen, range(state_width)))
        if len(chosen) in (0, action_width):
            raise RobodataError(
                "no name tells the gripper, which stays absolute, from the joints. List the "
                "relative ones: `action_form: {kind: relative, dimensions: [0, 1, ...]}` "
                "(or --dimensions)."
            )
    if kind == "delta":
        return ActionForm(kind=kind, dimensions=chosen, state_dimensions=[])

    if settings.state_dimensions:
        paired = dimension_numbers(settings.state_dimensions, states, state_width, "state")
    elif actions and all(states.count(actions[index]) == 1 for index in chosen):
        paired = [states.index(actions[index]) for index in chosen]
    else:
        aligned = settings.dimensions or state_width == action_width
        paired = [index for index in chosen if index < state_width and aligned]
    if len(paired) != len(chosen):
        raise RobodataError(
            f"each of the {len(chosen)} relative action dimensions needs one of the state's "
            f"{state_width}. List them in `state_dimensions` (or --state-dimensions)."
        )
    pairs = {action: [state] for action, state in zip(chosen, paired, strict=True)}
    _check_alike(settings, source, widths, pairs)
    return ActionForm(kind=kind, dimensions=chosen, state_dimensions=paired)


def check_no_deltas(
    settings: ActionFormSettings, source: SourceIndex, form: ActionForm, blocks: Sequence[Block]
) -> None:
    """Raises if actions are to be made delta or relative, but look like deltas already."""
    if form.kind == "absolute" or settings.force:
        return
    places = [(block, at) for block in blocks for at in range(len(block.lengths))]
    trajectories = [block.episode(at) for block, at in evenly_spread(places, EPISODES_JUDGED)]
    deltas = set(delta_dimensions(source.action, trajectories))
    if form.kind == "relative":  # from a state that is itself a delta, like is taken from like
        states = quantities(source.state, blocks[0].widths[0])
        pairs = zip(form.dimensions, form.state_dimensions, strict=True)
        deltas -= {action for action, state in pairs if states[state] == DELTAS}
    if unfit := sorted(deltas & set(form.dimensions)):
        raise RobodataError(
            f"the action ({', '.join(source.action.keys)}) already looks like a delta in dimension "
            f"{some_of(unfit)}, and the {form.kind} form is for positions. Use `action_form: "
            f"absolute`, which packs it as it is, or leave these out of `dimensions`. {_TO_FORCE}"
        )


def _check_alike(
    settings: ActionFormSettings,
    source: SourceIndex,
    widths: tuple[int, int],
    pairs: Mapping[int, Iterable[int]],
) -> None:
    """Raises if a relative action would subtract unlike quantities, like a force from a position.

    It judges by the dimensions' names. `pairs` maps each action dimension to the state dimensions
    that might be subtracted from it.
    """
    states, actions = quantities(source.state, widths[0]), quantities(source.action, widths[1])

    def fit(action: str | None, state: str | None) -> bool:
        if action == POSITIONS:
            return state not in (VELOCITIES, FORCES)
        return action in (None, state)

    unlike = [at for at in pairs if not any(fit(actions[at], states[state]) for state in pairs[at])]
    if unlike and not settings.force:
        kind = actions[unlike[0]]
        raise RobodataError(
            f"the action ({', '.join(source.action.keys)}) holds {kind} in dimension "
            f"{some_of([at for at in unlike if actions[at] == kind])}, going by its keys and "
            f"names, and the relative form would subtract a state that does not. Use "
            "`action_form: absolute`, choose an `action` and a `state` of positions, or leave "
            f"these out of `dimensions`. {_TO_FORCE}"
        )


def relative_groups(
    source: SourceIndex, form: ActionForm, widths: tuple[int, int]
) -> dict[str, Pairs]:
    """Pairs each action dimension with the state dimension that GR00T subtracts from it.

    The pairs are keyed by their group in modality.json, and are used for relative statistics.
    """
    groups: dict[str, Pairs] = {}
    for name, bounds in source.action.groups.items():
        action = range(widths[1])[slice(*bounds)]
        state = range(widths[0])[slice(*source.state.groups.get(name, (0, 0)))]
        if len(action) == len(state) > 0:
            groups[name] = list(zip(action, state, strict=True))
    if not groups and form.kind != "relative":
        raise RobodataError(
            "groot_relative needs the groups of a meta/modality.json, or the relative action form."
        )
    return groups or {"action": list(zip(form.dimensions, form.state_dimensions, strict=True))}
