"""Serves the page of `robodata review`, and answers its requests."""
