"""import-linter holds the packages to their layers. Within one, no modules may form a circle."""

import graphlib

import pytest


def test_no_modules_import_each_other():
    grimp = pytest.importorskip("grimp")
    graph = grimp.build_graph("streamtext", exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100
