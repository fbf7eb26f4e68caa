"""The asset `norm_stats`: exact statistics of episodes, in bounded memory."""
