"""A small YAML or JSON file of settings, such as a site file, a sweep's config or a contract."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, Callable, NamedTuple, Tuple, Union

import yaml

from perjoule.core.errors import InputError
from perjoule.core.tables import as_text

MAX_BYTES = 2**16
_MAX_GROWTH = 2**20  # characters, once aliases are written out
_MAX_DEPTH = 8

Location = Tuple[Union[str, int], ...]  # the keys and indices that lead to a value


class YamlFile(NamedTuple):
    """A file's values. They stay text, since YAML would read 1:30:00 as 5400, and 2024.10 as 2024.1."""

    path: Path
    values: dict[str, Any]
    lines: dict[Location, int]

    def place(self, *location: str | int) -> str:
        """Return the file and the line of a value, or of the nearest one around it, to begin a message with."""
        while location not in self.lines:
            location = location[:-1]
        return f"{self.path}, line {self.lines[location]}"


def option_key(key: str, parent: Location) -> str:
    """Spell a key at the top as an option's name, in lower case and with underscores. Others stay as they are."""
    return key if parent else key.lstrip("-").replace("-", "_").lower()


def read_settings(
    path: Path,
    remedy: str,
    nulls: tuple[str, ...] = (),
    spell_key: Callable[[str, Location], str] = option_key,
    max_bytes: int = MAX_BYTES,
) -> YamlFile:
    """Read a file of `key: value` lines.

    `remedy` says what to do about a file of another kind. At the top, the unquoted words in `nulls` become None.
    """
    root = _compose(path, remedy, max_bytes)
    settings = YamlFile(path, {}, {(): root.start_mark.line + 1})

    def convert(node: yaml.Node, location: Location) -> Any:
        if isinstance(node, yaml.SequenceNode):
            items = []
            for index, item in enumerate(node.value):
                settings.lines[(*location, index)] = item.start_mark.line + 1
                items.append(convert(item, (*location, index)))
            return items
        if isinstance(node, yaml.MappingNode):
            entries = {}
            for key_node, value in node.value:
                place = f"{path}, line {key_node.start_mark.line + 1}"
                key = spell_key(_text(key_node, f"{place}: a key"), location)
                if key in entries:
                    raise InputError(f"{place}: {key} is given twice. Keep one.")
                settings.lines[(*location, key)] = key_node.start_mark.line + 1
                entries[key] = convert(value, (*location, key))
            return entries
        if isinstance(node, yaml.ScalarNode) and len(location) == 1 and not node.style and node.value in nulls:
            return None
        return _text(node, f"{settings.place(*location)}: {last_key(location)}")

    settings.values.update(convert(root, ()))
    return settings


def last_key(location: Location) -> str:
    return [part for part in location if isinstance(part, str)][-1]


def _compose(path: Path, remedy: str, max_bytes: int) -> yaml.MappingNode:
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path} is over {max_bytes >> 10:,} KiB, which is too large for settings. {remedy}")
    with path.open("rb") as raw:
        text = as_text(raw, errors="replace").read()  # a comment may be in any encoding
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not
    try:
        # Given a stream, PyYAML names the place of a fault and does not quote the line, which may hold a password.
        root = yaml.compose(io.StringIO(text), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('"<file>", ', "").split())
        raise InputError(f"{path} is not valid YAML or JSON: {cause}. Correct it.") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} has no `key: value` lines. {remedy}")
    _check_growth(path, root, max(_MAX_GROWTH, max_bytes))
    return root


def _check_growth(path: Path, root: yaml.Node, limit: int) -> None:
    """Refuse a file that is too large or too deep once each of its aliases is written out."""
    size, waiting = 0, [(root, 0)]
    while waiting:
        node, depth = waiting.pop()
        size += 1 + len(node.value)
        if size > limit:
            raise InputError(f"{path} grows to over {limit >> 10:,} KiB by its aliases. Use fewer of them.")
        if depth > _MAX_DEPTH:
            place = f"{path}, line {node.start_mark.line + 1}"
            raise InputError(f"{place} is nested too deeply, or an alias refers to itself. Write the value out.")
        if isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                waiting += [(key, depth + 1), (value, depth + 1)]


def _text(node: yaml.Node, what: str) -> str:
    if not isinstance(node, yaml.ScalarNode) or "\n" in node.value.strip():
        raise InputError(f"{what} is nested, or has several lines. Give one line of text there.")
    if "\N{REPLACEMENT CHARACTER}" in node.value:
        raise InputError(f"{what} has a character that cannot be decoded. Save the file as UTF-8.")
    return node.value.strip()
