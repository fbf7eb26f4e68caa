"""The compact forms in which a build keeps, hashes and sends its records lose nothing."""

import json
import os
import pickle
from typing import Any, NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

from robodata_pipeline.core.hashing import key_of, key_of_many
from robodata_pipeline.core.progress import Progress
from robodata_pipeline.core.records import Records
from robodata_pipeline.core.workers import Workers
from robodata_pipeline.ingest.cache import Cache
from robodata_pipeline.storage.fingerprints import fingerprint_files
from robodata_pipeline_tests.support import lerobot
from robodata_pipeline_tests.support.takes import takes
from robodata_pipeline_tests.support.video_shards import assert_video_holds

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


def test_workers_are_not_sent_the_sources_whole_list_of_instructions(workspace, monkeypatch):
    lerobot.write_v2(workspace.source, takes(3))
    with open(workspace.source / "meta/tasks.jsonl", "a") as tasks:
        for number in range(100, 1200):
            print(json.dumps({"task_index": number, "task": f"never shown {number}"}), file=tasks)
    sent, run = [], Workers._run

    def noting(workers, task, jobs, alongside):
        sent.extend(map(pickle.dumps, jobs))
        return run(workers, task, jobs, alongside)

    monkeypatch.setattr(Workers, "_run", noting)
    assert_video_holds(workspace.build(shards="video"), takes(3))
    assert sent and not sum(b"never shown" in job for job in sent)


def test_a_file_whose_ctime_is_before_1970_is_hashed_like_any_other(tmp_path, monkeypatch):
    def digest():
        return fingerprint_files(tmp_path, ["steps"], {}, Workers(1), Progress())["steps"].digest

    (tmp_path / "steps").write_bytes(b"content")
    usual, status = digest(), os.stat(tmp_path / "steps")
    old = os.stat_result(status, {"st_mtime_ns": -(10**19), "st_ctime_ns": -(10**19)})
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path: old)
        assert digest() == usual
