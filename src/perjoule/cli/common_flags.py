"""What the commands that judge runs share: which runs and metrics, what things cost, and how an answer is printed."""

from __future__ import annotations

import argparse
import json
import re
from datetime import date, datetime, time, timezone
from pathlib import Path
from typing import Any

from perjoule.analysis.costs import Ownership, Tariff
from perjoule.analysis.description import printable
from perjoule.analysis.repeats import METRIC_WORDS
from perjoule.analysis.scopes import ACCELERATORS, NODE
from perjoule.analysis.sets import Purpose, Sets, gather
from perjoule.core.errors import InputError
from perjoule.report.document import Section
from perjoule.report.render.terminal import print_sections

ALLOW_CODE = "`code` accepts runs whose code differs under one commit, or under none"


def comma_list(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def _share(text: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.8 or 80%") from None


def _node_price(text: str) -> tuple[str, float]:
    name, _, price = text.rpartition("=")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", price.strip()):
        raise argparse.ArgumentTypeError(f"the point in {text!r} may mark thousands or decimals. Write it without one")
    try:
        return printable(name.strip()), float(price)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=PRICE with a plain number, as in A=250000") from None


def _moment(text: str, of_a_day: time) -> datetime:
    """Reads a date or a time. Without a zone, it is in UTC."""
    try:
        if len(text) <= len("2026-03-31"):
            return datetime.combine(date.fromisoformat(text), of_a_day, timezone.utc)
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2026-03-31 or 2026-03-31T06:00") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)


def end_of(text: str) -> datetime:
    return _moment(text, time.max)


def _start_of(text: str) -> datetime:
    return _moment(text, time.min)


def add_since_flag(parser: argparse._ActionsContainer) -> None:
    about = "take the machine as normal from that day on: earlier runs are left out, and the next ones set the bar"
    parser.add_argument("--since", type=_start_of, metavar="DATE", help=about)


def add_run_flags(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN", help=what)
    parser.add_argument(
        "--label",
        action="append",
        nargs=2,
        default=[],
        metavar=("NAME", "PATH"),
        help="name the runs in PATH, and keep them apart from all others; may be repeated",
    )
    parser.add_argument("--recompute", action="store_true", help="work the figures out again from the raw samples")


def add_allow_flag(parser: argparse.ArgumentParser, about: str) -> None:
    parser.add_argument("--allow", type=comma_list, action="extend", default=[], metavar="NAME[,NAME]", help=about)


def add_metrics_flag(parser: argparse._ActionsContainer) -> None:
    about = f"only these of {', '.join(METRIC_WORDS)}, or a metric's key"
    parser.add_argument("--metrics", type=comma_list, action="extend", default=[], metavar="NAME[,NAME]", help=about)


def print_answer(answer: dict[str, Any] | list[Section]) -> None:
    """Prints a record as JSON, or else sections."""
    if isinstance(answer, dict):
        print(json.dumps(answer, indent=1))
    else:
        print_sections(answer)


def add_cost_flags(parser: argparse.ArgumentParser, title: str) -> None:
    costs = parser.add_argument_group(title)
    costs.add_argument("--price", type=float, metavar="PER_KWH", help="of electricity")
    costs.add_argument("--currency", default="", metavar="TEXT", help="the price's, such as EUR")
    costs.add_argument("--carbon", type=float, metavar="G_PER_KWH", help="the grid's carbon intensity")
    costs.add_argument("--pue", type=float, help="the facility's power usage effectiveness")
    about = "what the bills and a budget are for; default node, of which a narrower figure is only a part"
    costs.add_argument("--scope", choices=(NODE, ACCELERATORS), default=NODE, help=about)
    costs.add_argument(
        "--node-price",
        action="append",
        type=_node_price,
        default=[],
        metavar="[NAME=]PRICE",
        help="what one node of that set or system costs to buy; may be repeated",
    )
    costs.add_argument("--years", type=float, help="for which the nodes are used")
    about = "the share of that time in which they work, such as 0.8 or 80%%"
    costs.add_argument("--utilisation", "--utilization", type=_share, metavar="SHARE", help=about)


def sets_from(arguments: argparse.Namespace, purpose: Purpose, as_of: datetime | None = None) -> Sets:
    labels = [(name, Path(path)) for name, path in arguments.label]
    return gather(arguments.runs, labels, arguments.recompute, purpose, as_of)


def tariff_from(arguments: argparse.Namespace) -> Tariff:
    prices = dict(arguments.node_price)
    if len(prices) < len(set(arguments.node_price)):
        raise InputError("--node-price gives two prices for the same nodes. Write each as NAME=PRICE, once.")
    given = {"--node-price": prices or None, "--years": arguments.years, "--utilisation": arguments.utilisation}
    missing = [flag for flag, value in given.items() if value is None]
    if 0 < len(missing) < len(given):
        raise InputError(f"the cost to own needs {', '.join(given)}. Add {' and '.join(missing)}.")
    ownership = None if missing else Ownership(prices, arguments.years, arguments.utilisation)
    currency = printable(arguments.currency)
    return Tariff(arguments.price, arguments.carbon, arguments.pue, currency, ownership, arguments.scope)
