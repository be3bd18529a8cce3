"""A centre's platform.xml as the site."""

from pathlib import Path

import pytest
from support.commands import perjoule
from support.in_process import refusal

from perjoule.core.errors import InputError
from perjoule.suite.sites import load_site

PLATFORM = """<?xml version="1.0" encoding="UTF-8"?>
<jube>
  <parameterset name="executeset">
    <parameter name="submit">sbatch</parameter>
    <parameter name="done_file">ready</parameter>
    <parameter name="args_starter" separator=";">--cpu-bind=none,v</parameter>
  </parameterset>
  <parameterset name="systemParameter">
    <parameter name="project">climate</parameter>
    <parameter name="account">${project}-25</parameter>
    <parameter name="queue"> booster </parameter>
    <parameter name="queue" tag="devel">develbooster</parameter>
    <parameter name="timelimit">1:30:00</parameter>
    <parameter name="taskspernode" type="int">1</parameter>
    <parameter name="threadspertask" type="int">12</parameter>
    <parameter name="tasks" mode="python" type="int">$nodes * $taskspernode</parameter>
    <parameter name="gres">gpu:a100:2</parameter>
    <parameter name="mail" mode="shell">touch evaluated</parameter>
    <parameter name="outlogfile">$unknown.out</parameter>
    <parameter name="UCX_TLS" export="true" separator=";">rc,sm</parameter>
    <parameter name="preprocess">source $HOME/$project.sh</parameter>
  </parameterset>
</jube>
"""
DRY_RUN = ("run", "gpt2", "--tag", "synthetic", "--dry-run")


@pytest.mark.slow
def test_its_values_shape_the_job_and_the_rest_is_named():
    Path("platform.xml").write_text(PLATFORM)
    done = perjoule(*DRY_RUN, "--site", "platform.xml", "-p", "threadspertask=6", env={"JUBE_INCLUDE_PATH": Path.cwd()})
    for words in (
        "--account=climate-25\n",
        "--partition=booster\n",
        "--time=1:30:00\n",
        "--gres=gpu:a100:2\n",
        "--ntasks-per-node=2\n",
        "--cpus-per-task=6 --cpu-bind=none,v ",
        "export UCX_TLS=rc,sm\n",
        "source $HOME/climate.sh\n",
        "1 job(s)",
    ):
        assert words in done.stdout
    (note,) = done.stderr.splitlines()
    assert all(words in note for words in ("develbooster", "mail (it is computed", "outlogfile (it needs $unknown)"))
    assert "tasks" not in note and not Path("evaluated").exists()


def test_no_value_is_dropped_or_overruled_without_a_word(tmp_path):
    other = """<parameterset name="other">
        <parameter name="queue">batch</parameter>
        <parameter name="account_slurm">#SBATCH --account=x</parameter>
        <parameter name="env">module load CUDA</parameter>
        <parameter name="OMP_NUM_THREADS" export="true">4</parameter>
    </parameterset></jube>"""
    (tmp_path / "platform.xml").write_text(PLATFORM.replace("</jube>", other))
    site = load_site(tmp_path / "platform.xml")
    assert (site.queue, site.environment["OMP_NUM_THREADS"]) == ("booster", "4")
    assert all(words in site.notes[0] for words in ("queue=batch", "--account=x", "env ("))


@pytest.mark.slow
def test_one_on_the_include_path_gets_a_line(tmp_path):
    Path("platform.xml").write_text(PLATFORM)
    done = perjoule(*DRY_RUN, env={"JUBE_INCLUDE_PATH": f"/nowhere:{tmp_path}"})
    assert "is not read" in done.stderr and "--site " in done.stderr and "booster" not in done.stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(tmp_path, encoding):
    text = PLATFORM.replace(' encoding="UTF-8"', "").replace("\n", "\r\n").replace("gpu:a100:2", "NONE")
    (tmp_path / "platform.XML").write_bytes(text.encode(encoding))
    site = load_site(tmp_path / "platform.XML")
    assert (site.queue, site.account, site.gpu_resource) == ("booster", "climate-25", "gpu")
    assert "gres" not in site.parameters


@pytest.mark.parametrize(
    ("text", "words"),
    [(PLATFORM[:-20], "not valid XML"), ("<html/>", "no parameterset"), (PLATFORM.replace("sbatch", "qsub"), "Slurm")],
)
def test_what_is_no_slurm_platform_is_refused(tmp_path, text, words):
    (tmp_path / "platform.xml").write_text(text)
    with pytest.raises(InputError, match=words):
        load_site(tmp_path / "platform.xml")


def parameters_xml(*texts, prologue=""):
    nodes = "".join(f'<parameter name="p{at}">{text}</parameter>' for at, text in enumerate(texts))
    return f'{prologue}<jube><parameterset name="systemParameter">{nodes}</parameterset></jube>'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (parameters_xml("", *(f"$p{level} " * 40 for level in range(5))), "by its references"),
        (parameters_xml("x" * 20_000, "$p0 " * 2000), "by its references"),
        (parameters_xml("&a;" * 200, prologue=f'<!DOCTYPE jube [<!ENTITY a "{"x" * 9000}">]>'), "by its entities"),
    ],
    ids=["levels", "long", "entities"],
)
def test_a_small_file_that_grows_vast_is_refused(text, words):
    Path("platform.xml").write_text(text)
    assert words in refusal("doctor", "--site", "platform.xml")
