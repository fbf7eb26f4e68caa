"""The package's Python interface: `open_episodes` and `build`."""
