"""Looking inside programs: `explain`, the profiler's timings, and `MINIGLUON_CHECK`."""
