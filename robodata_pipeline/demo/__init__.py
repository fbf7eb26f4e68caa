"""Simulates a robot, for trying the pipeline without any data."""
