"""Decodes every video of a dataset on one thread, and does nothing with the frames."""

import sys
from pathlib import Path

import av


def main(source: Path) -> None:
    for file in sorted(source.glob("videos/**/*.mp4")):
        with av.open(str(file)) as container:
            container.streams.video[0].codec_context.thread_count = 1
            for _ in container.decode(video=0):
                pass


if __name__ == "__main__":
    main(Path(sys.argv[1]))
