"""The asset `manifest`: makes a finished version the current one, here or on S3."""
