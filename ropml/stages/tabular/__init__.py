"""The stages of pipelines/tabular: the monotonic network and its baselines on any table."""
