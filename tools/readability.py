"""Fails if a class name in src/ has two meanings, or if a text or a list is multiplied by a condition."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"
ONE_MEANING = {"EnergyCallback"}  # the same thing for transformers and for Lightning
SEQUENCES = (ast.List, ast.Tuple, ast.ListComp, ast.JoinedStr)
PREDICATES = {"bool", "any", "all", "isinstance"}


def shared_class_names(modules: dict[Path, ast.Module]) -> Iterator[str]:
    """A leading underscore does not tell two classes apart."""
    places = defaultdict(list)
    for path, module in modules.items():
        for node in ast.walk(module):
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(f"{path}:{node.lineno}")
    for name, own in places.items():
        if len(own) > 1 and name not in ONE_MEANING:
            yield f"{', '.join(own)}: these classes are all called {name}. Give each a name of its own."


def is_sequence(node: ast.expr) -> bool:
    return isinstance(node, SEQUENCES) or (isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes)))


def is_condition(node: ast.expr) -> bool:
    """Goes by its form, so `count or 1` is none, and neither is a variable that holds a bool."""
    if isinstance(node, ast.BoolOp):
        return any(map(is_condition, node.values))
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in PREDICATES
    return isinstance(node, ast.Compare)


def products_with_conditions(modules: dict[Path, ast.Module]) -> Iterator[str]:
    for path, module in modules.items():
        for node in ast.walk(module):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
                factors = node.left, node.right
                if any(map(is_sequence, factors)) and any(map(is_condition, factors)):
                    yield f"{path}:{node.lineno}: a text or a list is multiplied by a condition. Write an `if`."


def main() -> int:
    modules = {}
    for path in sorted(SOURCE.rglob("*.py")):
        modules[path.relative_to(SOURCE.parent)] = ast.parse(path.read_bytes())
    faults = [*shared_class_names(modules), *products_with_conditions(modules)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
