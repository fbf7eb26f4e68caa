"""Robot recordings in, WebDataset training shards out."""
