"""Folders on a disk or in S3, behind one interface, with locks and fingerprints of files."""
