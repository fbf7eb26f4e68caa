"""The only place that decides between reusing and rebuilding. `build.Build` is the way in."""
