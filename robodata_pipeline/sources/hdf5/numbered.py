"""Tells apart episodes that share a group by a number in their keys, as in actions_0."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from robodata_pipeline.core.errors import BadEpisode
from robodata_pipeline.sources.walk import natural

_NUMBER = re.compile("[0-9]+")


def keys_by_episode(names: Sequence[str], starred: Sequence[str]) -> dict[str, dict[str, str]]:
    """Groups HDF5 arrays like actions_0 and actions_1 into episodes by the numbers in their names.

    Returns {"0": {"actions_*": "actions_0"}, ...}. Without `starred` keys like "actions_*", all
    arrays belong to one episode, whose number is "".
    """
    if not starred:
        return {"": {name: name for name in names}}
    endings = tuple(f"/{key}" for key in starred)
    readings = {name: list(_readings(name)) for name in names}
    pairs = [pair for found in readings.values() for pair in found]
    numbers = {number for key, number in pairs if f"/{key}".endswith(endings)}
    if not numbers:
        raise BadEpisode(f"has no key like '{starred[0]}', where the star stands for a number")

    # Of the numbers in "images_3/cam0", the episode's is the one that runs like the actions'.
    fit: Counter[str] = Counter()
    for key, number in pairs:
        fit[key] += 1 if number in numbers else -1
    joint = starred[0][: starred[0].index("*") + 1][-2:]
    own: dict[str, dict[str, str]] = defaultdict(dict)
    shared = {}
    for name, found in readings.items():
        found = [(key, number) for key, number in found if fit[key] > 1 or _is_sure(key, endings)]
        if found:
            key, number = max(found[::-1], key=lambda pair: (fit[pair[0]], joint in pair[0]))
            own[number][key] = name
        else:
            shared[name] = name
    return {number: shared | own[number] for number in sorted(numbers, key=natural)}


def with_number(key: str, number: str) -> str:
    """Fills an episode's number into an HDF5 key like "actions_*"."""
    return key.replace("*", number) if number else key


def _is_sure(key: str, endings: tuple[str, ...]) -> bool:
    return key.endswith("*") or f"/{key}".endswith(endings)


def _readings(name: str) -> Iterator[tuple[str, str]]:
    for match in _NUMBER.finditer(name):
        yield f"{name[: match.start()]}*{name[match.end() :]}", match[0]


def other_numbers(action: Sequence[str], keys: Collection[str]) -> list[str]:
    """Lists the HDF5 keys that differ from the first action key only in a number."""
    first = _NUMBER.sub("#", action[0])
    return [key for key in keys if key not in action and _NUMBER.sub("#", key) == first]


def star_hint(keys: Collection[str]) -> str:
    """Returns a hint to use wildcard keys like 'states_*' for numbered HDF5 arrays, or ''.

    It is for a group that holds states_0, actions_0, states_1 and so on.
    """
    counts = Counter(key for name in keys for key, _ in _readings(name))
    starred = [key for key, count in counts.items() if count > 1 or key.endswith("*")]
    actions = [key for key in starred if re.search("(?i)act|command|cmd|ctrl", key)]
    others = [key for key in starred if key not in actions[:1]]
    others.sort(key=lambda key: not re.search("(?i)state|obs|pos", key))
    if len(starred) < 2:
        return ""
    action = actions[0] if actions else others.pop()
    return f"If each number is an episode, give --state '{others[0]}' --action '{action}'."
