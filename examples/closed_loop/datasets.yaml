defaults:
  chunk: 8

datasets:
  all:
    path: demos

  cleaned:
    path: demos
    transforms: [{trim_idle: {}}]
    where: score = 0    # only the episodes that have no flag after trimming
