"""Pixels: decoding video, and turning pictures into JPEG."""
