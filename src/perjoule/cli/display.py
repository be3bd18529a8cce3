"""Tables and studies on a terminal."""

from __future__ import annotations

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from perjoule.core.secrets import mask
from perjoule.core.study_record import Study, Table, shown


def print_table(table: Table) -> None:
    """Columns with nothing in them are left out."""
    filled = [at for at in range(len(table.columns)) if any(shown(row[at]) for row in table.rows)]
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at in filled:
        is_number = any(type(row[at]) in (int, float) for row in table.rows)
        grid.add_column(Text(table.columns[at]), justify="right" if is_number else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(shown(row[at])) for at in filled))
    if table.title:
        print(table.title)
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 200
    console.print(grid)


def print_study(study: Study) -> None:
    """The findings come last, where the eye is when the command ends."""
    for table in study.tables:
        print_table(table)
        print()
    print(*map(mask, study.findings), sep="\n")
