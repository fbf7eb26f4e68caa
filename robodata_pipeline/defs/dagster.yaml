# Dagster's settings for `robodata build` and `robodata dev`. A dagster.yaml beside datasets.yaml
# overrides them key by key. The one at the top of the repository links here, for `dagster dev`.
telemetry:
  enabled: false

nux:
  enabled: false

# Named here so that a plain `dagster dev` keeps its history too, and shares it with robodata.
storage:
  sqlite:
    base_dir: .robodata/dagster

# Capturing stdout would take the terminal from the progress bar. Progress goes to the event log.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

# Keeps each run's step-by-step events off the terminal. They stay in the UI.
python_logs:
  python_log_level: INFO

# A run uses every core, and a second one of the same dataset could only wait for its lock.
concurrency:
  runs:
    max_concurrent_runs: 2
    tag_concurrency_limits:
      - key: dagster/partition
        value: {applyLimitPerUniqueValue: true}
        limit: 1

# Fails runs that never start. The sensor free_crashed_runs sees to those that die later.
run_monitoring:
  enabled: true

retention:
  sensor:
    purge_after_days: {skipped: 2, failure: 30, success: -1}
