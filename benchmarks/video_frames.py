"""What `raw_episodes` does to each video, as a program of its own."""

from pathlib import Path

from robodata_pipeline.media.codecs import Codecs

if __name__ == "__main__":
    with Codecs((224, 224), 90) as codecs:
        for file in sorted(Path("source").glob("videos/**/*.mp4")):
            for _, frame in codecs.frames(file, 0, None):
                codecs.encode(frame)
