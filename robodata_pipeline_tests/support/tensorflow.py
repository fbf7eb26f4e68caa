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
    command = [os.environ["ROBODATA_TEST_TENSORFLOW"], "-I", "-c", script, answer, *arguments]
    # Otherwise TensorFlow may ask a cloud's metadata address for credentials.
    subprocess.run(command, check=True, env=os.environ | {"NO_GCE_CHECK": "true"})
    return pickle.loads(answer.read_bytes())


def ask_tfds(folder, code, *arguments):
    """The same with `tfds` at hand too, whose look-ups in Google's bucket are switched off."""
    offline = """
        import tensorflow_datasets as tfds
        from tensorflow_datasets.core import visibility
        tfds.core.utils.gcs_utils._is_gcs_disabled = True
        visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    """
    return ask_tensorflow(folder, textwrap.dedent(offline) + textwrap.dedent(code), *arguments)
