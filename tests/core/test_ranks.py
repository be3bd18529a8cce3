"""A process's rank, from the variables that each launcher sets."""

import sys

import pytest
from support.commands import TRAINER, refusal

from perjoule.core.errors import InputError
from perjoule.core.ranks import launch_id, this_rank


@pytest.fixture
def launched(monkeypatch):
    def launch(variables):
        for entry in variables.split():
            monkeypatch.setenv(*entry.split("="))
        return this_rank()

    return launch


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", (0, 1, 0, True)),
        ("RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=0", (3, 4, 1, True)),
        ("PMI_RANK=6 PMI_SIZE=8 PMI_LOCAL_RANK=2", (6, 8, 2, True)),
        ("PALS_RANKID=6 PALS_LOCAL_RANKID=2 PMI_SIZE=12", (6, 12, 2, True)),
        ("PALS_RANKID=6 PALS_LOCAL_RANKID=2 WORLD_SIZE=12", (6, 12, 2, True)),
        ("PALS_RANKID=1 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=4", (1, 4, 1, False)),
        ("PALS_RANKID=6 PALS_LOCAL_RANKID=2 PALS_LOCAL_SIZE=4", (6, 7, 2, False)),
        # PALS, started from an interactive step; then srun on an HPE machine.
        ("PALS_RANKID=0 PALS_LOCAL_SIZE=4 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", (0, 4, 0, False)),
        ("PALS_RANKID=5 PALS_LOCAL_RANKID=1 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_LOCALID=0", (5, 6, 1, False)),
        ("PALS_RANKID=5 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1", (5, 8, 1, True)),
    ],
)
def test_each_launcher_names_the_rank(launched, variables, expected):
    rank = launched(variables)
    assert (rank.index, rank.world, rank.local, rank.world_known) == expected


def test_shared_work_needs_the_number_of_ranks(launched):
    with pytest.raises(InputError, match="Set WORLD_SIZE"):
        launched("PALS_RANKID=0 PALS_LOCAL_SIZE=2 PALS_APID=7f3e").with_known_world()
    assert launch_id() == "7f3e" and launched("WORLD_SIZE=4").with_known_world().world == 4


STEP = "SLURM_JOB_ID=7 SLURM_STEP_ID=2 SLURM_PROCID=0 "


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        (STEP + "SLURM_STEP_NUM_TASKS=8", "7.2"),
        (STEP + "SLURM_STEP_NUM_TASKS=2 RANK=0 WORLD_SIZE=8 GROUP_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none", "7.2"),
        (STEP + "SLURM_STEP_NUM_TASKS=1 RANK=0 WORLD_SIZE=8 LOCAL_WORLD_SIZE=8", "7.2"),
        # A step on each node, whose ranks join: they must not take each other for other launches.
        (STEP + "SLURM_STEP_NUM_TASKS=1 RANK=0 WORLD_SIZE=8 GROUP_WORLD_SIZE=2 LOCAL_WORLD_SIZE=4", None),
        (STEP + "SLURM_STEP_NUM_TASKS=1 OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=8 PMIX_NAMESPACE=41", "41"),
        ("RANK=0 WORLD_SIZE=8 TORCHELASTIC_RUN_ID=c0ffee", "c0ffee"),
        ("RANK=0 WORLD_SIZE=8 MASTER_PORT=29500", None),
    ],
)
def test_a_launch_has_a_name_only_if_all_its_ranks_share_it(launched, variables, name):
    assert launch_id(launched(variables).world) == name


def test_the_trainer_does_not_guess_the_number_of_ranks():
    assert "Set WORLD_SIZE" in refusal(sys.executable, TRAINER, env={"PALS_RANKID": 0, "PALS_LOCAL_SIZE": 2})


@pytest.mark.parametrize("variables", ["RANK=2 WORLD_SIZE=2", "RANK=x WORLD_SIZE=2", "PALS_RANKID=-1"])
def test_variables_that_name_no_rank_are_refused(launched, variables):
    with pytest.raises(InputError, match="do not name a rank"):
        launched(variables)
