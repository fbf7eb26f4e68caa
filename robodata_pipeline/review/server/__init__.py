"""The page of `robodata review`, and what it asks of its server."""
