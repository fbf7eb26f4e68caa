from robodata_pipeline_tests.support.publishing import prefix, proxy  # noqa: F401
