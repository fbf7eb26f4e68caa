episodes:
  0: {drop: true}  # a face
