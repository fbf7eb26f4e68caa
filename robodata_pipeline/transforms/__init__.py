"""Changes to episodes, between the cache and all that is made from it."""
