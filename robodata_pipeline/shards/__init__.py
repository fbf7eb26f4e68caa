"""Packs cached JPEGs and normalised arrays into WebDataset tars."""
