"""A study on a terminal."""

from __future__ import annotations

from perjoule.core.study_record import Study
from perjoule.report.render.terminal import print_sections
from perjoule.report.studies import terminal_sections


def print_study(study: Study) -> None:
    print_sections(terminal_sections(study))
