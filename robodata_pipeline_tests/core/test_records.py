"""Records that are stored by field, and keys that are made from streams, lose nothing."""

import json
from typing import Any, NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

from robodata_pipeline.core.hashing import key_of, key_of_many
from robodata_pipeline.core.records import Records
from robodata_pipeline.ingest.cache import Cache

ALIKE = [1, 1.0, True, "1", 0.0, -0.0, None, [1], [True], {"a": 1}, {"a": 1.0}, "\udc80\n"]
VALUES = st.sampled_from(ALIKE) | st.text(max_size=3) | st.integers()


class Pair(NamedTuple):
    number: int
    value: Any


def pairs(count):
    return [Pair(number, ALIKE[number % len(ALIKE)]) for number in range(count)]


def test_records_behave_as_the_list_that_they_were_made_from():
    for count in (0, 1, 256, 600):
        plain = pairs(count)
        records = Records(Pair, iter(plain))
        assert len(records) == count and repr(list(records)) == repr(plain)
        assert repr([records[at] for at in range(-count, count)]) == repr(plain + plain)
        assert repr(records[250::-7]) == repr(plain[250::-7])


def test_cached_records_are_read_under_their_key_and_up_to_any_damage(tmp_path):
    cache, plain = Cache(tmp_path, tmp_path), pairs(600)
    assert not list(cache.get_records("pairs"))
    cache.put_records("pairs", plain, "key")
    assert json.dumps(list(cache.get_records("pairs", "key"))) == json.dumps(plain)
    assert not list(cache.get_records("pairs", "another key"))

    content = (tmp_path / "pairs").read_bytes()
    for damaged in (content[:-5], content.replace(b" 550,", b" 551,")):
        (tmp_path / "pairs").write_bytes(damaged)
        assert list(cache.get_records("pairs", "key")) == plain[:512]


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(VALUES, st.lists(st.lists(VALUES, max_size=3), max_size=3))
def test_a_key_of_iterators_is_the_key_of_their_lists(first, nested):
    assert key_of_many(first, map(iter, nested), nested) == key_of(first, nested, nested)
