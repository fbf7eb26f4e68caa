"""The settings: datasets.yaml, and the registries that its keys derive from."""
