"""Reads and decodes every message of an MCAP file. With `pixels`, it decodes their JPEGs too."""

import sys

from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory


def main(path: str, pixels: str = "") -> None:
    if pixels:
        from simplejpeg import decode_jpeg
    with open(path, "rb") as file:
        for one in make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages():
            if pixels and one.channel.topic.endswith("/compressed"):
                decode_jpeg(one.decoded_message.data)


if __name__ == "__main__":
    main(*sys.argv[1:])
