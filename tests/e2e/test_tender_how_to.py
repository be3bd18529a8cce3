"""The commands of docs/how-to/tender.md and the two example suites, on a private two-node cluster."""

import contextlib
import json
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from conftest import tool
from support import in_process, tools
from support.cluster import cancel_all, private_cluster
from support.commands import BIN, ROOT, perjoule, read_json, start, wait_for
from support.forking_python import served

from perjoule.analysis.loading import load_runs

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tender")]
PAGE = (ROOT / "docs/how-to/tender.md").read_text(encoding="utf-8")
SECRET = "Tr0ub4dor-3xyz"
# A machine is as slow as its site says, and each of its processes waits that long in every backward pass.
_SLOWED_START = """
import os, runpy, sys, time, torch
backward, pause = torch.Tensor.backward, float(os.environ["PAUSE"])
torch.Tensor.backward = lambda *tensors, **options: time.sleep(pause) or backward(*tensors, **options)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
PAUSES = {"north": 0.5, "south": 1.5, "west": 3.0, "delivered": 0}
# A window of one step has no stall, however busy this machine is.
_TINY = {"global_batch_size": 2, "sequence_length": 8, "precision": "fp32", "steps": 1, "warmup_steps": 0}


@pytest.fixture(scope="module")
def cluster():
    with private_cluster(*tool("Slurm", tools.slurm)) as env:
        yield env


@pytest.fixture
def slurm(cluster, monkeypatch):
    for name, value in cluster.items():
        monkeypatch.setenv(name, value)
    yield
    cancel_all(cluster)


@pytest.fixture
def write_site():
    with served(_SLOWED_START) as python:

        def write(pause=0):
            environment = f"environment: {{PAUSE: {pause}, HF_TOKEN: {SECRET}}}"
            Path("site.yaml").write_text(
                f"system: CPU\ninterface: lo\ncores_per_node: 1\npython: {python}\n{environment}"
            )

        yield write


def example(name):
    return yaml.safe_load((ROOT / "examples" / name).read_text())


@contextlib.contextmanager
def at(folder):
    Path(folder).mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield


def test_the_how_to_leads_from_the_suite_through_three_offers_to_an_acceptance(slurm, write_site):
    suite = example("tender.yaml")
    (shown,) = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    assert yaml.safe_load(shown) == {**suite, "benchmarks": suite["benchmarks"][:1]}
    tiny = {"tags": ["tiny", "synthetic"], "devices": 1, "parameters": {**_TINY, "repeats": 2}}
    suite["benchmarks"] = [{**suite["benchmarks"][0], **tiny}]
    Path("tender.yaml").write_text(yaml.safe_dump(suite))
    lines = re.findall(r"^perjoule (.+)", PAGE.replace("\\\n", "").replace("n[001-512]", "n[1-2]"), re.MULTILINE)
    dry_run, run, pack, check_own, by_speed, by_cost, draft, run_delivered, accept, run_acceptance = lines

    def typed(line, code=0):
        return in_process.perjoule(*shlex.split(line), code=code).stdout

    write_site()
    code = re.search(r"^Code: (\S+)\n\Z", typed(dry_run), re.MULTILINE)[1]
    Path("tender.yaml").write_text(yaml.safe_dump({**suite, "code": code}))
    for vendor in ("north", "south", "west"):
        with at(vendor):
            shutil.copy("../tender.yaml", ".")
            write_site(PAUSES[vendor])
            assert "1 of 1 benchmarks succeeded" in typed(run)
            assert f"Code: {code}" in typed(pack) and "passed every check" in typed(check_own)
            shutil.move("offer.tar.gz", f"../{vendor}.tar.gz")
    assert SECRET in next(Path("west/offer").rglob("submit.job")).read_text()
    shutil.unpack_archive("west.tar.gz", "opened")
    assert not [path for path in Path("opened").rglob("*") if path.is_file() and SECRET in path.read_text()]

    record = json.loads(typed(f"{by_speed} --json", code=None))
    assert [each["offer"] for each in record["rankings"]["speed"]["standings"]] == ["north", "south", "west"]
    # Two repeats on a busy machine may scatter too widely to name a winner.
    outcome = record["winners"], [finding["code"] for finding in record["findings"]]
    assert outcome in ((["north"], []), ([], ["too_noisy"]))
    assert record["offers"][0]["changes"] == {"llama-8b": {"batch_size": "2"}}
    assert "Tender gpu-partition" in Path("speed.html").read_text()
    record = json.loads(typed(f"{by_cost} --json".replace(".html", ".md"), code=2))  # a CPU's energy is an estimate
    found = {finding["code"] for finding in record["findings"]}
    assert found - {"too_noisy"} == {"unmeasured_energy"} and not record["winners"]

    typed(draft)
    Path("contract.yaml").write_text(f"nodes: n[1-2]\n{Path('contract.yaml').read_text()}")
    write_site(PAUSES["delivered"])
    typed(run_delivered)
    typed(accept)
    assert "beyond_bound" in typed(accept.replace("delivered", "west.tar.gz") + " --json", code=1)

    suite = example("acceptance.yaml")
    selftest, nodes, pairs, training = suite["benchmarks"]
    selftest["parameters"] = {"checks": "devices"}
    for entry in (nodes, pairs):
        entry.update(tags=["tiny"], parameters={**entry.get("parameters", {}), "steps": 1, "buffer_mib": 1})
    training.update(tags=["tiny", "synthetic"], parameters={**_TINY, "batch_size": 2})
    Path("acceptance.yaml").write_text(yaml.safe_dump(suite))
    assert "4 of 4 benchmarks succeeded" in typed(run_acceptance)
    for name, wanted in {"nodes": [["n1"], ["n2"]], "pairs": [["n1", "n2"]], "training": [["n1"], ["n2"]]}.items():
        results = sorted(Path("acceptance", name).glob("000000/*_benchmark/work/result.json"))
        assert [read_json(path)["hosts"] for path in results] == wanted
    typed("pack acceptance")
    shutil.unpack_archive("acceptance.tar.gz", "accepted")
    assert next(Path("accepted").rglob("selftest.txt")).read_text().endswith(" skipped.\n")
    record = read_json(next(Path("accepted").rglob("selftest.json")))
    assert record["passed"] is True and "job" in record["checks"]
    assert not load_runs([Path("acceptance.tar.gz")]).findings  # the self-test is no unfinished run


def test_the_examples_plan_their_jobs_as_they_are(slurm):
    Path("site.yaml").write_text("system: H100\ndevices_per_node: 4\ncores_per_node: 64\n")
    for name, jobs in {"tender.yaml": [3, 3, 3, 1], "acceptance.yaml": [1, 2, 1, 2]}.items():
        done = in_process.perjoule("run", ROOT / "examples" / name, "--site", "site.yaml", "--dry-run")
        assert list(map(int, re.findall(r"^(\d+) job\(s\)", done.stdout, re.MULTILINE))) == jobs
        assert "warning" not in done.stdout and not done.stderr
        assert name != "tender.yaml" or "on 16 x H100, 4 node(s)" in done.stdout
    assert [path.name for path in Path().iterdir()] == ["site.yaml"]


def test_an_interrupted_suite_is_resumed_and_a_failure_stops_no_other_benchmark(slurm):
    waiting = "sh, -c, 'until [ -e go ]; do sleep 0.1; done; exit 3'"
    Path("suite.yaml").write_text(
        "name: two\nbenchmarks:\n"
        f"  - {{name: a, run: custom, command: [{waiting}], weight: 0}}\n"
        "  - {name: b, run: custom, command: [ls], weight: 0}\n"
    )
    Path("site.yaml").write_text("system: CPU\ncores_per_node: 1\n")
    process = start(BIN / "perjoule", "run", "suite.yaml", "--site", "site.yaml", "--out", "out")
    try:
        wait_for(lambda: list(Path("out").glob("a/*/*/work/nodelist")), "the first job")
        assert "is at work" in in_process.refusal("run", "--resume", "out")
    finally:
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    assert process.returncode == 130 and f"--resume {Path('out').absolute()}\n" in said
    Path("go").touch()
    shown = perjoule("run", "--resume", Path("out").absolute(), code=1, cwd="/").stdout
    assert "1 of 2 benchmarks succeeded" in shown and "Failed: a." in shown
    assert sorted(str(path) for path in Path("out").glob("*/0*")) == ["out/a/000000", "out/b/000000"]
