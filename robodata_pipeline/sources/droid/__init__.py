"""DROID's demo folders, with their videos or with extracted frames."""
