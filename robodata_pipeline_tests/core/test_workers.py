import subprocess
import sys

AFTER_NATIVE_THREADS = """
import av
from robodata_pipeline.core.workers import Workers

def convert(size):
    return av.VideoFrame(size, size, "yuv420p").to_ndarray(format="rgb24").shape[0]

if __name__ == "__main__":
    convert(512)  # leaves FFmpeg's threads behind
    with Workers(2) as workers:
        print(workers.map(convert, [512, 514]))
"""


def test_workers_do_not_inherit_a_librarys_dead_threads(tmp_path):
    (script := tmp_path / "script.py").write_text(AFTER_NATIVE_THREADS)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert done.stdout == "[512, 514]\n"
