"""Pixels and their containers: decoding video, and turning frames into JPEG."""
