"""Gives folders on a disk and in a bucket one interface, and has files' locks and fingerprints."""
