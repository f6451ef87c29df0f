"""Looking inside programs: the profiler's timings, and `MINIGLUON_CHECK`."""
