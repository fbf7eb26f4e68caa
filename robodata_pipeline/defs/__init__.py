"""The Dagster side: assets over the stages, and the instance that records their runs."""
