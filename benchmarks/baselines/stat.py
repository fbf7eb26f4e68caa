"""Stats every file under a folder."""

import os
import sys

if __name__ == "__main__":
    for folder, _, names in os.walk(sys.argv[1]):
        for name in names:
            os.stat(f"{folder}/{name}")
