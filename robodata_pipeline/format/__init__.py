"""Defines the format of published datasets, for its writers and its readers alike."""
