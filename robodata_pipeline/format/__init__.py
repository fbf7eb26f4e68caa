"""The published format, for its writers and its readers alike."""
