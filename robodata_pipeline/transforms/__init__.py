"""Holds the transforms, which change episodes after they are read and before any output."""
