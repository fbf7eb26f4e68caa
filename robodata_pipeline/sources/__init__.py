"""Readers of each recording format. `registry.open_source` is the way in."""
