"""Writes files for other trainers, from the source's own pixels."""
