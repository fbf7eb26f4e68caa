load_from:
  - python_module: robodata_pipeline.definitions
