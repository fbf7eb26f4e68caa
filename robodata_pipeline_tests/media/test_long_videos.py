"""Memory, open files and decoding stay in proportion, however the frames are split into files."""

import resource
import subprocess
import sys

import av
import numpy as np

from robodata_pipeline_tests.support.lerobot import video_path, write_v2, write_v3
from robodata_pipeline_tests.support.media import write_video
from robodata_pipeline_tests.support.takes import take, takes


class CountingContainer:
    def __init__(self, container, packets):
        self._container, self._packets = container, packets

    def __getattr__(self, name):
        return getattr(self._container, name)

    def demux(self, stream):
        for packet in self._container.demux(stream):
            self._packets += [packet.pts] if packet.size else []
            yield packet


def test_each_frame_of_a_shared_file_is_decoded_once(workspace, monkeypatch):
    write_v3(workspace.source, takes(40), {"top": 100}, options={"g": "250"})
    packets, real_open = [], av.open
    monkeypatch.setattr(av, "open", lambda *a, **k: CountingContainer(real_open(*a, **k), packets))
    workspace.build().assert_holds(takes(40), ["top"])
    assert len(packets) == len(set(packets)) == sum(map(len, takes(40)))


def test_hundreds_of_files_with_few_descriptors(workspace):
    recorded = [take(number, 2) for number in range(200)]
    write_v2(workspace.source, recorded)
    command = workspace.start(
        *("pack", "--src", "source", "--out", "out/source", "--workers", 1),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100)),
    )
    output, _ = command.communicate()
    assert command.returncode == 0, output
    workspace.published("source").assert_holds(recorded)


def test_a_long_episode_packs_in_less_memory_than_its_pixels(workspace):
    frames, shape = 1500, (480, 640, 3)  # 690 MB even as YUV
    write_v2(workspace.source, [take(0, frames)], ["top"])
    write_video(video_path(workspace.source, 0), [np.zeros(shape, np.uint8)] * frames)
    program = (
        "import resource; from robodata_pipeline.cli.main import main;"
        "resource.setrlimit(resource.RLIMIT_DATA, (500 << 20,) * 2); main()"
    )
    arguments = ["pack", "--src", "source", "--out", "out/source", "--workers", "1"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)
    assert workspace.published("source").manifest["samples"] == frames
