"""Zeus's trace files, cut or with rows out of place."""

from pathlib import Path

import pytest

from perjoule.core.errors import InputError
from perjoule.study.recur.traces import TracedWorkload, read_trace

TRAIN = "dataset,network,batch_size,optimizer,target_metric,target_epoch\n" + "d,n,8,sgd,0.5,25\n" * 2
POWER = (
    "dataset,network,batch_size,optimizer,power_limit,time_per_epoch,average_power\n"
    "d,n,8,sgd,100,20.5,98.25\nd,n,8,sgd,200,10.5,187.75\n"
)
JOB = TracedWorkload("d", "n", "sgd")


def trace(train=TRAIN, power=POWER):
    Path("summary_train.csv").write_text(train)
    Path("summary_power_g.csv").write_text(power)
    return read_trace(Path(), "g")


def test_a_last_row_cut_anywhere_is_left_out_and_named():
    for lost in range(2, 17):
        found = trace(train=TRAIN[:-lost])
        assert found.runs[JOB][0.5][8] == [25] and "summary_train.csv, line 3" in found.left_out(JOB)
    for lost in range(2, 26):
        found = trace(power=POWER[:-lost])
        assert list(found.profiles[JOB][8]) == [100] and "summary_power_g.csv, line 3" in found.left_out(JOB)
    assert trace(power=POWER[:-1]) == trace(train=TRAIN[:-1]) == trace()


def test_a_row_above_the_header_is_no_title():
    with pytest.raises(InputError, match="line 1 is a row of data"):
        trace(train="d,n,8,sgd,0.5,99\n" + TRAIN)


def test_thousands_beside_whole_numbers_are_no_fraction():
    with pytest.raises(InputError, match="time_per_epoch is 1,200"):
        trace(power=POWER.splitlines()[0] + '\nd,n,8,sgd,100,"1,200",98\n')
