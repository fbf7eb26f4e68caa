"""Readers of each recording format. `opening.open_source` is the way in."""
