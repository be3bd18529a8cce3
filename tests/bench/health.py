"""What recording health costs, and how often the diagnosis names a cause on sound and on real GPUs."""

import json
import os
import sys
import tempfile
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

from bench.energy import CPU, answer
from support import made_gpus, tools
from support.commands import DOUBLES

from perjoule.analysis.diagnosis import diagnose
from perjoule.analysis.fleet import fleets, like_settings
from perjoule.analysis.run import run_from

TRIALS = 100


def cost():
    amd = {"PYTHONPATH": DOUBLES / "python", "FAKE_AMDSMI": json.dumps({"watts": [600] * 4, "release": 7.0})}
    with tempfile.TemporaryDirectory() as scratch:
        for method, env in (("pynvml", tools.fake_nvml(Path(scratch))), ("rocm", amd)):
            code = CPU.format(open=f"from perjoule.energy import get_power; scope = get_power(['{method}'], 100)")
            share = answer(sys.executable, code, env={**env, "CUDA_VISIBLE_DEVICES": None})
            print(f"the collector with health, four fake GPUs, {method}: {share:.2%} of a core (target: under 0.5%)")


def sound_fleets():
    clean = sum(not made_gpus.causes_in_a_sound_fleet(seed) for seed in range(TRIALS))
    print(f"sound fleets of 512 nodes with four GPUs that get no cause: {clean} of {TRIALS} (target: 95%)", flush=True)


def real_fleet():
    folder = os.environ.get("PERJOULE_TEST_DATA")
    if not folder:
        print("The real fleet is left out, since PERJOULE_TEST_DATA is not set.")
        return
    results = made_gpus.longhorn(Path(folder, "real/fleet_longhorn_v100_sgemm.csv"))
    settings = like_settings([run_from(record, Path(record["hosts"][0])) for record in results])
    ranks = {record["hosts"][0]: rank for rank, record in enumerate(results, 1)}
    named = [diagnosis for diagnosis in diagnose(settings, fleets(settings)) if diagnosis.has_cause]
    print(f"Longhorn's V100s with a cause: {len(named)} of {len(results)} (target: the four slowest, and at most 5%)")
    for diagnosis in sorted(named, key=lambda each: ranks[each.host]):
        print(f"  number {ranks[diagnosis.host]} from the slowest: {diagnosis.causes[0].reason}")


if __name__ == "__main__":
    os.environ.pop("PYTHONPATH", None)
    for part in sys.argv[1:] or ("cost", "real_fleet", "sound_fleets"):
        {"cost": cost, "real_fleet": real_fleet, "sound_fleets": sound_fleets}[part]()
