"""Fails if any of perjoule's modules import each other in a circle, also inside functions or for annotations.

import-linter compares siblings, and so misses a circle through a package's own __init__.py.
"""

import graphlib
import sys

import grimp


def main() -> int:
    graph = grimp.build_graph("perjoule", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        print("These modules import each other in a circle:", " -> ".join(reversed(error.args[1])), file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
