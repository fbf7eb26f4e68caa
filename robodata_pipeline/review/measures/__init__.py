"""Measures each episode on its own, then compares it with the rest of its dataset."""
