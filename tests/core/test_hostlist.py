"""Slurm's host lists."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perjoule.core.errors import InputError
from perjoule.core.hostlist import compress, expand


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("n[08-10,3],login", "n08 n09 n10 n3 login"),
        ("n[9-10]", "n9 n10"),
        ("r[1-2]n[01-02]-ib", "r1n01-ib r1n02-ib r2n01-ib r2n02-ib"),
        (" a.site\r\nb, a.site,n[1, 3],", "a.site b n1 n3"),
        ("", ""),
    ],
)
def test_a_list_expands_as_in_slurm(text, hosts):
    assert expand(text) == hosts.split()


@pytest.mark.parametrize("text", ["n[1-", "n1]", "n[]", "n[3-1]", "n[a-c]", "n[[1]]", "n;ls", "$(n)", "--all", "n{}"])
def test_a_malformed_list_is_refused(text):
    with pytest.raises(InputError, match="is no host list"):
        expand(text)


@pytest.mark.parametrize("text", ["n[1-999999999999]", "a[1-9999]b[1-9999]c[1-9999]", "a[1-60000],b[1-60000]"])
def test_a_huge_list_is_refused_before_it_is_made(text):
    with pytest.raises(InputError, match="over 100,000 names"):
        expand(text)


def test_names_are_sorted_and_folded():
    names = "r10n1 n10 n9 n9 login r2n2 r2n1 g001 g002 g004 n a1.site"
    assert compress(names.split()) == "a1.site,g[001-002,004],login,n,n[9-10],r2n[1-2],r10n1"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sets(st.builds("{}{:0{}d}".format, st.sampled_from(["n", "r1-"]), st.integers(0, 12), st.integers(1, 3))))
def test_folding_loses_and_adds_no_name(hosts):
    assert sorted(expand(compress(hosts))) == sorted(hosts)


def test_long_names_are_refused_before_they_are_multiplied():
    with pytest.raises(InputError, match="is no host list"):
        expand("n[1-90000]" + "x" * 300)
