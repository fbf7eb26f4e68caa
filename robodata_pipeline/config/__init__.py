"""Reads and edits datasets.yaml and the files that it names."""
