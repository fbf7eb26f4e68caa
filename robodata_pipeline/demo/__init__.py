"""A synthetic robot, for trying the pipeline without any data."""
