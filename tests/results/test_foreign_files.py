"""CARAML's and jpwr's files in the combiner: cut, joined, or with a stray line."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from perjoule.core.errors import InputError
from perjoule.results.combine import combine_files

LABELS = "nodename,n12\nrank,0\n"


def combined(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        return combine_files([Path(folder, name) for name in files], Path(folder, "out.csv"), None, None)["energy"]


def energy_table(*values, labels=""):
    return ",0\n" + "".join(f"pynvml:{at},{value}\n" for at, value in enumerate(values)) + labels


def power_log(*owners, gpus=2):
    """Each GPU draws 1 Wh."""
    header = ",timestamps," + "".join(f"pynvml:{at}," for at in range(gpus)) + "nodename,rank\n"
    return header + "".join(f"{s},{s}.5,{'360.0,' * gpus}{owner}\n" for owner in owners for s in range(11))


@pytest.mark.slow
@given(st.lists(st.floats(1, 100), min_size=1, max_size=4), st.integers(-6, 2), st.booleans(), st.data())
def test_a_table_cut_at_any_byte_is_right_or_incomplete(shares, exponent, caraml, data):
    values = [share * 10**exponent for share in shares]
    text = energy_table(*values, labels=LABELS * caraml)
    cut = text[: len(text) - data.draw(st.integers(0, len(text)))]
    # jpwr's table has no last row to miss, so only another node's shows what it should hold.
    files = {"A.0.energy.csv": cut} if caraml else {"energy.n12.5.csv": cut, "energy.n3.6.csv": text}
    try:
        energy = combined(files)
    except InputError:
        assert cut != text
        return
    assert energy["complete"] or cut != text
    if energy["complete"]:
        assert energy["by_node_wh"]["n12"] == approx(sum(values))
    for sensor in energy["sensors"]:
        assert sensor["energy_wh"] == approx(values[int(sensor["channel"][-1])])


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"energy.n.1.csv": energy_table(1, 2, 3).replace("pynvml:1,2\n", "")}, "lacks pynvml:1"),
        ({"energy.n.1.csv": energy_table(1), "power.n.1.csv": power_log("n,0")}, "lacks pynvml:1"),
        ({"A.0.energy.csv": energy_table(1, labels="GPU is lost\n" + LABELS)}, "line 3 is no reading"),
        ({"A.0.csv": power_log("n1,0") + "11,11.5,36"}, "line 13 is left out"),
    ],
)
def test_a_file_that_has_lost_rows_is_not_complete(files, words):
    energy = combined(files)
    assert not energy["complete"] and words in " ".join(energy["reasons"])


def test_a_log_of_several_nodes_and_ranks_is_as_good_as_their_own_files():
    energy = combined({"all.csv": power_log("n1,0", "n1,1", "n2,2", "n2,3")})
    assert energy["complete"] and energy["by_node_wh"] == approx({"n1": 2, "n2": 2})
    assert combined({"all.csv": power_log("n1,0", "n2,2")})["missing_ranks"] == [1]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"all.csv": power_log("n1,0", "n1,1", gpus=1)}, "`uuid`"),
        ({f"A.{r}.energy.csv": energy_table(1, labels=f"nodename,n\nrank,{r}\n") for r in (0, 1)}, "its own GPU"),
        ({"A.0.energy.csv": energy_table(1, 2, labels=LABELS).replace("pynvml:0", "my card")}, "line 2"),
        ({"A.0.energy.csv": energy_table('"2,500"', 800.5, labels=LABELS)}, "thousands"),
        ({"A.0.energy.csv": energy_table('"2,500"', 800, labels=LABELS)}, "thousands"),
        ({"A.0.energy.csv": energy_table(1, labels=LABELS + "pynvml:1,1\nnodename,n13\n")}, "second nodename"),
    ],
)
def test_what_cannot_be_told_is_refused(files, words):
    with pytest.raises(InputError, match=words):
        combined(files)


@pytest.mark.parametrize("values", [(1.25, 2.75), (0.17412345678901234, 0.1812345678901234)])
def test_a_table_that_was_saved_without_its_last_line_break_is_whole(values):
    energy = combined({"energy.n.1.csv": energy_table(*values).rstrip()})
    assert (energy["total_wh"], energy["complete"]) == (approx(sum(values)), True)


def test_decimal_commas_are_known_by_their_neighbours():
    assert combined({"A.0.energy.csv": energy_table('"2,500"', '"0,25"', labels=LABELS)})["total_wh"] == 2.75


def tables(*ranks, method="pynvml:"):
    """Each rank is its node, then its devices' watt-hours, with None for a row that is not there."""
    return {
        f"A.{rank}.energy.csv": ",0\n"
        + "".join(f"{method}{at},{value}\n" for at, value in enumerate(values) if value is not None)
        + f"nodename,{node}\nrank,{rank}\n"
        for rank, (node, *values) in enumerate(ranks)
    }


@pytest.mark.parametrize(
    ("files", "total", "words"),
    [
        *[(tables(("a", 7, bad, 8)), 15, "impossible") for bad in (2**32 - 1, 65535, 40_000.5, 1e-4, 0.0)],
        (tables(("a", 7), ("b", 3e9)), 7, "impossible"),
        (tables(("a", 7, 0, 0, 0), method="rocm:"), 7, "rocm:2"),
        (tables(("a", 7, None, 8, 9), method="rocm:"), 24, "lacks rocm:1"),
        (tables(("a", 7, None, 8), method="gc:"), 15, "lacks gc:1"),
        (tables(("a", 7, None, 8), method="gh:Module Power Socket "), 15, "Socket 1"),
        (tables(("a", 1, 2, 3), ("b", None, 2, 3)), 11, "b has 2 of the 3 GPUs"),
        (tables(("a", 1, 2), ("b", 1, 2, 3), method="gc:"), 9, "a has 2 of the 3 IPUs"),
    ],
)
def test_an_impossible_or_lost_row_makes_a_table_incomplete(files, total, words):
    energy = combined(files)
    assert (energy["total_wh"], energy["complete"]) == (approx(total), False) and words in " ".join(energy["reasons"])


@pytest.mark.parametrize(
    ("files", "total"),
    [
        (tables(("a", 70, 0.5, 0.5, 0.5)), 71.5),
        (tables(("a", 7, 0.0, 8, 0.0), method="rocm:"), 15),
        (tables(("a", 7, None, 8), method="rocm:"), 15),
        (tables(("a", 1), ("a", None, 2), ("b", 3)), 6),
        (tables(("a", 1, 2), ("a", 1, 2), ("b", 3)), 6),
        (tables(("a", 1, 2), ("b", None, None, 3, 4)), 10),
    ],
)
def test_honest_tables_raise_no_alarm(files, total):
    energy = combined(files)
    assert (energy["total_wh"], energy["complete"], energy["quality"]) == (approx(total), True, "fair")


def test_a_node_counts_once_with_and_without_its_domain():
    def total(*hosts):
        tables = (energy_table(2, 3, labels=f"nodename,{host}\nrank,{rank}\n") for rank, host in enumerate(hosts))
        return combined({f"A.{rank}.energy.csv": text for rank, text in enumerate(tables)})["by_node_wh"]

    assert total("n4", "n4.hpc") == approx({"n4.hpc": 5})
    assert len(total("n4.east", "n4.west", "n41")) == 3
    with pytest.raises(InputError, match="full name"):
        total("n4", "n4.east", "n4.west")
