"""Reads each recording format, and applies a dataset's entry to what it finds.

`opening.open_source` is the way in.
"""
