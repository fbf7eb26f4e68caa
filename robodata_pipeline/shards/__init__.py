"""The asset `wds_shards`: packs cached JPEGs and normalised arrays into WebDataset tars."""
