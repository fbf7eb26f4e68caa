"""Everything that is kept on disk: the cache and the published versions."""
