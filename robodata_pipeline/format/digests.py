"""Defines digests.bin, by which two versions tell which of their episodes differ, and in what."""

import numpy as np

DIGESTS = "digests.bin"

# One record for each line of episodes.jsonl. Only equality between versions means anything.
EPISODE_DIGESTS = np.dtype(
    [
        ("values", "<u8"),  # the state, the action, the packed columns, and which steps are samples
        ("columns", "<u8"),  # all columns, where an export holds them; else 0
        ("frames", "<u8"),
        ("instruction", "<u8"),  # the text of each step
    ]
)
