"""Files for other trainers, one for each episode, from the source's exact pixels."""
