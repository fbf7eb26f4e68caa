"""Settles which dimensions an action form covers, and checks that it fits them."""

from collections.abc import Iterable, Mapping, Sequence

from robodata_pipeline.config.action_form import ActionFormSettings, PoseSettings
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
from robodata_pipeline.format.manifest import ActionForm, Pose
from robodata_pipeline.stats.blocks import Block
from robodata_pipeline.stats.poses import check_none_subtracted, check_pose_names

# Action dimensions, each with the state dimension that it is measured from.
Pairs = Sequence[Sequence[int]]

_TO_FORCE = "If the form does fit, add `force: true` to it (or --force-form)."


def resolve_form(
    settings: ActionFormSettings, source: SourceIndex, widths: tuple[int, int]
) -> ActionForm:
    """Works out which action dimensions are packed as delta or relative values.

    For relative actions, it also finds the state dimensions that each is measured from.
    """
    kind, (state_width, action_width) = settings.kind, widths
    actions = source.action.names_for(action_width)
    if kind == "absolute":
        return ActionForm(kind=kind, dimensions=[], state_dimensions=[])

    if settings.dimensions:
        chosen = dimension_numbers(settings.dimensions, actions, action_width, "action")
    elif kind == "delta":
        chosen = list(range(action_width))
    elif settings.poses:
        chosen = []
    else:
        grippers = named_grippers(source.action, action_width)
        chosen = [index for index in range(action_width) if index not in grippers]
        # Now, so that no one is asked for the dimensions of an action that cannot be relative.
        _check_alike(settings, source, widths, dict.fromkeys(chosen, range(state_width)))
        if not settings.force:
            check_none_subtracted(source.action, action_width, chosen)
        if len(chosen) in (0, action_width):
            raise RobodataError(
                "no name tells the gripper, which stays absolute, from the joints. List the "
                "relative ones: `action_form: {kind: relative, dimensions: [0, 1, ...]}` "
                "(or --dimensions)."
            )
    if kind == "delta":
        return ActionForm(kind=kind, dimensions=chosen, state_dimensions=[])

    is_aligned = bool(settings.dimensions) or state_width == action_width
    form = ActionForm(
        kind="relative_poses" if settings.poses else "relative",
        dimensions=chosen,
        state_dimensions=_paired(chosen, settings.state_dimensions, source, widths, is_aligned),
        poses=[_resolve_pose(pose, source, widths) for pose in settings.poses],
    )
    listed = chosen + [at for pose in form.poses for at in pose.position + pose.rotation]
    dimension_numbers(listed, actions, action_width, "action")  # refuses one that is there twice
    pairs = {action: [state] for action, state in form.state_pairs.items()}
    _check_alike(settings, source, widths, pairs)
    if not settings.force:
        check_pose_names(source, form, widths)
        check_none_subtracted(source.action, action_width, chosen)
    return form


def _resolve_pose(settings: PoseSettings, source: SourceIndex, widths: tuple[int, int]) -> Pose:
    """Finds the numbers of a pose's dimensions, in the action and in the state."""
    numbers = {}
    for part in ("position", "rotation"):
        names, key = source.action.names_for(widths[1]), f"state_{part}"
        numbers[part] = dimension_numbers(getattr(settings, part), names, widths[1], "action")
        numbers[key] = _paired(numbers[part], getattr(settings, key), source, widths, key=key)
    return Pose(form=settings.form, degrees=settings.degrees, **numbers)


def _paired(
    chosen: list[int],
    given: Sequence[int | str] | None,
    source: SourceIndex,
    widths: tuple[int, int],
    is_aligned: bool = True,
    key: str = "state_dimensions",
) -> list[int]:
    """Returns the state dimension that each of some relative action dimensions is measured from.

    That is the one `given` under `key`, else that of the same name, else that of the same number.
    """
    states, actions = source.state.names_for(widths[0]), source.action.names_for(widths[1])
    setting = f"`{key}` (or --state-dimensions)" if key == "state_dimensions" else f"`{key}`"
    if given:
        paired = dimension_numbers(given, states, widths[0], "state")
    elif actions and all(states.count(actions[index]) == 1 for index in chosen):
        paired = [states.index(actions[index]) for index in chosen]
    else:
        paired = [index for index in chosen if index < widths[0] and is_aligned]
        for at in paired if states and actions else ():
            # Where only some names are shared, they still show that the two orders differ.
            if actions[at] != states[at] and (actions[at] in states or states[at] in actions):
                raise RobodataError(
                    f"the action's '{actions[at]}' would be measured from the state's "
                    f"'{states[at]}', since both are dimension {at}, but the names show that the "
                    f"two have other orders. List the state's dimensions in {setting}."
                )
    if len(paired) != len(chosen):
        raise RobodataError(
            f"each of the {len(chosen)} relative action dimensions needs one of the state's "
            f"{widths[0]}. List them in {setting}."
        )
    return paired


def check_no_deltas(
    settings: ActionFormSettings, source: SourceIndex, form: ActionForm, blocks: Sequence[Block]
) -> None:
    """Raises if actions are to be made delta or relative, but look like deltas already."""
    if form.kind == "absolute" or settings.force:
        return
    places = [(block, at) for block in blocks for at in range(len(block.lengths))]
    trajectories = [block.episode(at) for block, at in evenly_spread(places, EPISODES_JUDGED)]
    deltas = set(delta_dimensions(source.action, trajectories))
    # From a state that is itself a delta, like is taken from like.
    states = quantities(source.state, blocks[0].widths[0])
    deltas -= {action for action, state in form.state_pairs.items() if states[state] == DELTAS}
    # A pose is judged by its position, since signs and wrapped angles spoil a linear fit.
    judged = {*form.dimensions, *(at for pose in form.poses for at in pose.position)}
    if unfit := sorted(deltas & judged):
        raise RobodataError(
            f"the action ({', '.join(source.action.keys)}) already looks like a delta in dimension "
            f"{some_of(unfit)}, and the {settings.kind} form is for positions. Use `action_form: "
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
    if not groups and not form.is_relative:
        raise RobodataError(
            "groot_relative needs the groups of a meta/modality.json, or the relative action form."
        )
    return groups or {"action": list(form.state_pairs.items())}
