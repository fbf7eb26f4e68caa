"""Hands a dataset over as a folder, a tar file or a repository on the Hugging Face Hub."""
