"""RLDS datasets in TFDS folders."""
