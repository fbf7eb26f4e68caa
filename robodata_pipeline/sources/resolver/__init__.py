"""Applies a dataset's entry to what a format has described. No format imports this package."""
