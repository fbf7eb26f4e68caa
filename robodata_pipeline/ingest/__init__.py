"""Decodes a source once into the cache, as the asset `raw_episodes`, and reads episodes from it."""
