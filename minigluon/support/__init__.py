"""Settings, caches, optional imports and checks of arguments."""
