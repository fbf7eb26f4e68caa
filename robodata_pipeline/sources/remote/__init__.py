"""Sources on the Hugging Face Hub and in S3. They are mirrored, so readers see only local files."""
