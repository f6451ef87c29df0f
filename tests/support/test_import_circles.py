"""No circle of imports has more than three files. Imports inside functions and for types count."""

import grimp

MOST_FILES = 3


def circles(graph):
    """Return each set of modules that all reach each other."""
    found, seen = [], set()
    for module in sorted(graph.modules):
        if module not in seen:
            circle = graph.find_upstream_modules(module) & graph.find_downstream_modules(module)
            seen |= circle
            found += [sorted({module, *circle})] if circle else []
    return found


def test_a_circle_is_found_whole():
    graph = grimp.ImportGraph()
    for importer, imported in ("ab", "bc", "cd", "da", "de"):
        graph.add_import(importer=importer, imported=imported)
    assert circles(graph) == [["a", "b", "c", "d"]]


def test_the_package_has_no_large_circle():
    graph = grimp.build_graph("minigluon", cache_dir=None)
    assert [circle for circle in circles(graph) if len(circle) > MOST_FILES] == []
