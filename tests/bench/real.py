"""How right `history`, `check` and `plan` are on public measurements of real machines.

PERJOULE_TEST_DATA names the folder whose `real/` holds the files that README.md in this folder lists.
"""

import csv
import json
import os
import sys
import tempfile
from collections import defaultdict
from datetime import datetime, timedelta, timezone
from pathlib import Path
from statistics import median

sys.path[0] = str(Path(__file__).resolve().parents[1])

from support.in_process import perjoule
from support.made_fleet import RATE, result, store

from perjoule.analysis.planning import REACH
from perjoule.core.hostlist import expand

FIRST_DAY = datetime(2020, 1, 1, tzinfo=timezone.utc)
NO_SENSOR = {"sensor": None}


def rows(path):
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


def answer(*arguments):
    return json.loads(perjoule(*arguments, "--json", code=None).stdout)


def dated(speed, date, host="n1"):
    return result(host, speed, made=NO_SENSOR, started=date.isoformat(), ended=date.isoformat())


def history(data, scratch):
    values = [float(row["value"]) for row in rows(data / "history_tigerbeetle.csv")]
    store(scratch / "nights", *(dated(value / RATE, FIRST_DAY + timedelta(day)) for day, value in enumerate(values)))
    rate = answer("history", scratch / "nights")["settings"][0]["metrics"]["tokens_per_second"]

    def number(date):
        return (datetime.fromisoformat(date) - FIRST_DAY).days

    print(f"history on {len(values)} results of TigerBeetle. Apache Otava finds changes at 15 and 71.")
    print("  lone:", *map(number, rate["lone"]))
    for change in rate["changes"]:
        print(f"  {change['kind']} of {change['size']:+.1%} at {number(change['to'])}")


def check(data, scratch):
    """Each GPU stands for a node. A GPU's median over all of its runs is taken for the truth."""
    times = defaultdict(dict)
    for row in rows(data / "fleet_longhorn_v100_sgemm.csv"):
        times[row["uuid"]][int(row["ts"]), float(row["perf"])] = None  # without the duplicate rows
    runs = {f"g{number:03}": sorted(own) for number, own in enumerate(times.values())}
    speeds = {gpu: median(1 / time for _, time in own) for gpu, own in runs.items()}
    usual = median(speeds.values())
    print(f"check on {len(runs)} V100s of Longhorn, with {sum(map(len, runs.values())):,} runs")
    for name, count in (("first run", 1), ("first three runs", 3)):
        folder = scratch / name
        for gpu, own in runs.items():
            for stamp, time in own[:count]:
                store(folder, dated(1 / time / usual, datetime.fromtimestamp(stamp, timezone.utc), gpu))
        for within in (3, 5):
            contract = scratch / "contract.yaml"
            contract.write_text(f"checks: [{{metric: tokens_per_second, within: {within}%}}]")
            found = answer("check", folder, "--contract", contract)
            failing, undecided = (set(expand(found[key])) for key in ("failing_nodes", "undecided_nodes"))
            slow = {gpu for gpu, speed in speeds.items() if speed < (1 - within / 100) * usual}
            print(
                f"  {name}, within {within}%: of {len(slow)} slow, {len(slow & failing)} fail and "
                f"{len(slow & undecided)} are undecided; of the others, {len(failing - slow)} fail and "
                f"{len(undecided - slow)} are undecided"
            )


def series_of(data):
    """For each data set, each series' tokens per second by devices. Of several layouts, the fastest counts."""
    weak, strong = defaultdict(dict), defaultdict(dict)
    for row in rows(data / "scaling_dgxc_h100.csv"):
        weak[row["model"], row["precision"]][int(row["gpus"])] = float(row["tokens_per_s"])
    for row in rows(data / "layouts_ultrascale_h100.csv"):
        if row["tokens_per_s"]:
            own, devices = strong[row["model"]], 8 * int(row["nodes"])
            own[devices] = max(own.get(devices, 0), float(row["tokens_per_s"]))
    return {"weak scaling, DGX Cloud": weak, "strong scaling, Ultra-Scale Playbook": strong}


def plan(data, scratch):
    print("plan, from one run at each of the first three or four sizes, for the larger sizes within its reach")
    for name, all_series in series_of(data).items():
        held, widths, errors = 0, [], []
        for rates in all_series.values():
            sizes = sorted(rates)
            for count in (3, 4):
                wanted = [size for size in sizes[count:] if size <= REACH * sizes[count - 1]]
                if not wanted:
                    continue
                folder = Path(tempfile.mkdtemp(dir=scratch))
                for size in sizes[:count]:
                    record = result(speed=rates[size] / RATE, made=NO_SENSOR)
                    record["settings"].update(devices=size, global_batch_size=size if "weak" in name else 4096)
                    store(folder, record)
                devices = ",".join(map(str, wanted))
                for option in answer("plan", folder, "--tokens", 86400, "--devices", devices)["options"]:
                    days, truth = option["days"], 1 / rates[option["devices"]]
                    held += days["low"] <= truth <= days["high"]
                    widths.append(days["high"] / max(days["low"], 1e-30))
                    errors.append(abs(days["value"] / truth - 1))
        print(
            f"  {name}: {held} of {len(widths)} intervals hold; median high/low {median(widths):.2f}; "
            f"error {median(errors):.1%} in the median and {max(errors):.1%} at most"
        )


def main():
    data = Path(os.environ.get("PERJOULE_TEST_DATA", ""), "real")
    if not data.is_dir():
        print("history, check and plan on real machines: skipped, since PERJOULE_TEST_DATA names no folder with real/")
        return
    with tempfile.TemporaryDirectory() as scratch:
        for part in (history, check, plan):
            part(data, Path(scratch))


if __name__ == "__main__":
    main()
