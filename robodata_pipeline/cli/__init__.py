"""The `robodata` command."""
