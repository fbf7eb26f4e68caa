"""The asset `raw_episodes`: decodes a source once into the cache, and reads episodes from it."""
