"""Asks real TensorFlow, which lives in an environment of its own."""

import os
import pickle
import subprocess
import textwrap


def ask_tensorflow(folder, code, *arguments):
    """Runs `code` with `tf` and `arguments` at hand, and returns what it leaves in `answer`."""
    script = "\n".join(
        [
            "import pickle, sys, tensorflow as tf",
            "arguments = sys.argv[2:]",
            textwrap.dedent(code),
            "with open(sys.argv[1], 'wb') as file: pickle.dump(answer, file)",
        ]
    )
    answer = folder / "answer"
    subprocess.run(
        [os.environ["ROBODATA_TEST_TENSORFLOW"], "-I", "-c", script, answer, *arguments], check=True
    )
    return pickle.loads(answer.read_bytes())
