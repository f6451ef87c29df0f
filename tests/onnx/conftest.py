import pytest


@pytest.fixture(autouse=True)
def reference_backend(on_reference):
    """Graphs and files do not depend on the back end, and this one compiles nothing."""
