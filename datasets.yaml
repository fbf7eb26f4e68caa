# `robodata add PATH` adds an entry. docs/config.md lists every key.
datasets:
  demo:
    path: data/demo  # written by `make demo`
    validation_fraction: 0.2
