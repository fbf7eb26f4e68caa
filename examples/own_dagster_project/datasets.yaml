datasets:
  arm:
    path: data/arm  # written by the asset `recordings`
