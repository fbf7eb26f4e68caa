workers: 1
datasets:
  v3:
    path: source
    edits: edits.yaml
    shards: false
    exports:
      lerobot: {}
      tfrecord: {}
    validation_fraction: 0.3
    validation_seed: 2
    image:
      size: 16
  v2:
    path: source
    edits: edits.yaml
    shards: false
    exports:
      lerobot:
        version: v2.1
    validation_fraction: 0.3
    validation_seed: 2
    image:
      size: 16
