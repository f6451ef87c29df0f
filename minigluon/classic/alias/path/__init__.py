"""The folder that the alias puts on `PYTHONPATH`, so that new Python processes have it too."""
