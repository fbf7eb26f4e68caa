"""Exact statistics of episodes' arrays, in bounded memory."""
