"""Fetches sources from the Hugging Face Hub and from buckets.

They are mirrored, so readers see only local files.
"""
