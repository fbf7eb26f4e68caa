"""Metadata that is spoilt at random gives aligned samples, or a refusal with the true cause."""

import random

import pytest

from robodata_pipeline.core.errors import RobodataError
from robodata_pipeline_tests.sources.test_lerobot_metadata import LISTING, warned, without
from robodata_pipeline_tests.support.lerobot import (
    V2_DATA,
    V2_VIDEO,
    V3_DATA,
    V3_VIDEO,
    edit_info,
    edit_json,
    edit_listing,
    key,
    write_v2,
    write_v3,
)
from robodata_pipeline_tests.support.takes import take
from robodata_pipeline_tests.support.workspace import truncate


class Vandal:
    """Spoils metadata at random. Each method returns the causes that a refusal may then name."""

    def __init__(self, root, seed, is_v3):
        self.root, self.random, self.is_v3 = root, random.Random(seed), is_v3
        self.listing = root / (LISTING if is_v3 else "meta/episodes.jsonl")
        self.is_torn = False

    def edit(self, change):
        if self.listing.exists() and not self.is_torn:
            edit_listing(self.root, lambda rows: rows and change(rows))

    def some(self, rows):
        return self.random.choice(
            [rows, [self.random.choice(rows)], rows[self.random.randrange(len(rows)) :]]
        )

    def change(self, ending, new):
        def edit(rows):
            if columns := [column for column in rows[0] if column.endswith(ending)]:
                column = self.random.choice(columns)
                for row in self.some(rows):
                    row[column] = None if row[column] is None else new(row[column])

        self.edit(edit)

    def offsets(self):
        by = self.random.choice([-1, -0.3, -0.1, 0.04, 0.1, 0.2, 1, 50])
        new = self.random.choice([lambda x: x + by, lambda x: x * 3, lambda x: 0.0, lambda x: None])
        self.change("_timestamp", new)
        return ["two readings"]

    def whole_stretches(self):
        by, camera = self.random.choice([-1, -0.2, 0.1, 1]), self.random.choice(["top", "wrist"])

        def edit(rows):
            for row in self.some(rows):
                for column in (f"videos/{key(camera)}/{edge}_timestamp" for edge in ("from", "to")):
                    if row.get(column) is not None:
                        row[column] += by

        self.edit(edit)
        return ["two readings"]

    def lengths(self):
        self.change("length", lambda x: x + self.random.choice([-20, -1, 1, 10]))
        return []

    def file_indices(self):
        self.change("file_index", self.random.choice([lambda x: 0, lambda x: x + 1, lambda x: 7]))
        return ["two readings"]

    def columns(self):
        endings = ["length", "from_timestamp", "_timestamp", "file_index", "chunk_index"]
        self.edit(without(self.random.choice([*endings, "episode_index"])))
        return []

    def rows(self):
        self.edit(lambda rows: rows.remove(self.random.choice(rows)))
        return ["but total_episodes"]

    def totals(self):
        edit_info(self.root, total_episodes=self.random.choice([7, 100]), total_frames=1)
        return []

    def templates(self):
        name, choices = self.random.choice(
            [
                ("data_path", [V2_DATA, V3_DATA, "data/{split}/{episode}.parquet", "{", None]),
                ("video_path", [V2_VIDEO, V3_VIDEO, "videos/{video_key}.mp4", "/home/x.mp4", None]),
                ("chunks_size", [0, 1, 2, "many"]),
                ("fps", [0, 5, 30, None]),
                ("codebase_version", ["v1.6", "v2.0", "v3.0", 3, None]),
            ]
        )
        edit_info(self.root, **{name: self.random.choice(choices)})
        return []

    def features(self):
        name = self.random.choice(["action", "observation.state", key("top"), key("wrist")])
        edit_json(self.root / "meta/info.json", lambda info: info["features"].pop(name, None))
        return []

    def files(self):
        if self.listing.exists() and self.random.random() < 0.5:
            self.listing.unlink()
        elif self.listing.exists():
            truncate(self.listing, 9)
            self.is_torn = True
        return []

    WAYS = (
        offsets, offsets, whole_stretches, lengths, file_indices, file_indices, columns, rows,
        totals, templates, templates, features, files,
    )  # fmt: skip


@pytest.mark.parametrize("seed", range(150))
def test_spoilt_metadata_gives_aligned_samples_or_the_true_cause(workspace, seed):
    dice = random.Random(seed)
    lengths = dice.choice([[10], [9, 10], range(3, 14)])
    recorded = [take(number, dice.choice(lengths)) for number in range(dice.randint(2, 6))]
    is_v3 = dice.random() < 0.8
    if is_v3:
        write_v3(workspace.source, recorded, {"top": 9, "wrist": dice.randint(1, 3)})
    else:
        write_v2(workspace.source, recorded)
    edit_info(workspace.source, total_episodes=len(recorded))
    vandal = Vandal(workspace.source, seed, is_v3)
    causes = [
        cause for way in dice.choices(Vandal.WAYS, k=dice.randint(1, 4)) for cause in way(vandal)
    ]

    lost = (
        dice.choice(sorted(workspace.source.glob("[dv]*/**/*[0-9].*"))) if seed % 5 == 0 else None
    )
    if lost:
        lost.unlink()
        causes += [
            lost.stem,
            "missing videos/",
            "no parquet file",
            "is missing",
            "has its rows",
            "frames for",
            "no video like",
        ]
    try:
        published = workspace.build()
    except RobodataError as refusal:
        assert any(cause in str(refusal) for cause in causes), refusal
        if not lost:
            assert (
                not any(word in str(refusal) for word in ("missing", "truncated")) or vandal.is_torn
            )
        try:  # whatever is let through is right as well
            published = workspace.build(max_bad_fraction=1)
        except RobodataError:
            return
    packed = {row["episode"] for row in published.episodes()}
    gone = {one.number for one in recorded} - packed - published.skipped.keys()
    assert not gone or (lost and "total_episodes" in warned(published))
    cameras = [name.split(".")[-1] for name in published.manifest["cameras"]]
    assert cameras == ["top", "wrist"] or (lost and lost.suffix == ".mp4")
    published.assert_holds([one for one in recorded if one.number in packed], cameras)
