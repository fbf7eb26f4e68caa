"""Reads and decodes every message of an MCAP file, and does nothing with them.

The JPEGs in the messages stay as they are.
"""

import sys

from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory


def main(path: str) -> None:
    with open(path, "rb") as file:
        for _ in make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages():
            pass


if __name__ == "__main__":
    main(sys.argv[1])
