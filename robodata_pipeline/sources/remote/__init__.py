"""Fetches sources from the Hugging Face Hub and from S3.

They are mirrored, so readers see only local files.
"""
