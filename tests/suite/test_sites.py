"""Site files as people write them."""

import sys
from pathlib import Path

import pytest
from support.commands import perjoule, run
from support.in_process import refusal

from perjoule.suite.sites import Site, load_site

SITE = """\
system: JEDI
device: cuda
system_version: 2024.10
timelimit: 1:30:00
account:
modules: Stages/2025 GCC
image: images/mine.sif
binds: [/p/scratch, "/a b:/data"]
environment: {A: "$(x) y", B: no}
"""


@pytest.mark.parametrize(
    "data",
    [
        SITE.encode(),
        ("# mine\n\n" + SITE).replace("\n", "\r\n").encode("utf-8-sig"),
        SITE.encode("utf-16"),
        SITE.replace("system_v", "System-V").encode(),
    ],
)
def test_values_stay_as_they_were_typed(tmp_path, data):
    (tmp_path / "site.yaml").write_bytes(data)
    assert load_site(tmp_path / "site.yaml") == Site(
        system="JEDI",
        device="cuda",
        system_version="2024.10",
        timelimit="1:30:00",
        modules=["Stages/2025 GCC"],
        image=str(tmp_path / "images/mine.sif"),
        binds=["/p/scratch", "/a b:/data"],
        environment={"A": "$(x) y", "B": "no"},
    )


@pytest.mark.slow
def test_a_file_outside_the_checkout_shapes_the_job():
    Path("site.yaml").write_text(SITE)
    shown = perjoule("run", "gpt2", "--tag", "synthetic", "--dry-run", env={"PERJOULE_SITE": "site.yaml"}).stdout
    for words in (
        "--time=1:30:00",
        "module load Stages/2025 GCC",
        "export A='$(x) y'",
        "--bind '/a b:/data'",
        "exec --nv",
        "4 x JEDI",
    ):
        assert words in shown


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("queu: a", "line 1: unknown key 'queu'. Did you mean queue?"),
        ("queue: a\nqueue: b", "twice"),
        ("devices_per_node: four", "whole number"),
        ("peak_tflops: 1,5", "number above 0"),
        ("scheduler: pbs", "slurm, local"),
        ("queue: [a, b]", "one line of text"),
        ("environment: {'A B': 1}", "environment variable"),
        ("binds: [[a], b]", "is nested"),
        ("queue: a\nbinds:\n- a\n- [b]", "line 4: binds is nested"),
        ("max_queued_jobs: 1.000", "without separators"),
        ("devices_per_node: 0", "above 0"),
        ("peak_tflops: inf", "above 0"),
        ("environment: A=1", "pairs belong here"),
        ("environment: {A: 1, A: 2}", "twice"),
        ("queu:", "Did you mean queue?"),
        ("binds: &a [*a]", "refers to itself"),
        (f"queue: &a {'x' * 9000}\nbinds: [{'*a, ' * 200}]", "by its aliases"),
        ("queue: 'a", "not valid YAML"),
        ("just words", "`key: value`"),
    ],
)
def test_a_wrong_site_file_is_refused(text, words):
    Path("site.yaml").write_text(text)
    assert words in refusal("doctor", "--site", "site.yaml")


def test_aliases_are_written_out():
    Path("site.yaml").write_text("build_options: &same [-v, -w]\ncontainer_options: *same")
    assert load_site(Path("site.yaml")).container_options == ["-v", "-w"]


def test_help_and_the_steps_of_a_job_do_not_load_the_schema_library():
    code = "import sys, perjoule.cli.main, perjoule.cli.step, perjoule.suite.submit; print('pydantic' in sys.modules)"
    assert run(sys.executable, "-c", code).stdout.strip() == "False"


@pytest.mark.parametrize(
    "text",
    [
        "node_power_command: bmc -X hunter2: b",
        "node_power_command: [bmc, [hunter2]]",
        "node_power_command: bmc 'hunter2",
        "environment: TOKEN=hunter2",
        "environment: {TOKEN: [hunter2]}",
    ],
)
def test_a_refusal_quotes_no_command_or_variable(text):
    Path("site.yaml").write_text(text)
    message = refusal("doctor", "--site", "site.yaml")
    assert "line 1" in message and "hunter2" not in message
