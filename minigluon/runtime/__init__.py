"""From a graph to something that runs: planning, caching, and looking inside."""
