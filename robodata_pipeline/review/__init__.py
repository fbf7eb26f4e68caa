"""Checks, pictures and pages that show at a glance whether a dataset is right."""
