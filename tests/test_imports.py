"""What import-linter's layers leave open: the imports between the files of one layer."""

import grimp


def test_no_two_files_import_each_other():
    graph = grimp.build_graph("shaderloom", exclude_type_checking_imports=True, cache_dir=None)
    pairs = [
        (module, other)
        for module in sorted(graph.modules)
        for other in graph.find_modules_directly_imported_by(module)
        if module < other and graph.direct_import_exists(importer=other, imported=module)
    ]
    assert pairs == []
