"""Writes and checks sets of files, and makes a finished version current, on a disk or on S3."""
