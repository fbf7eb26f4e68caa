"""Gives folders on a disk and in S3 one interface, and has locks and fingerprints of files."""
