"""What a record holds of a specification."""

import json
from dataclasses import asdict

import pytest
from support.commands import ROOT, read_json

from perjoule.analysis.description import upgraded
from perjoule.workloads import WORKLOADS, Spec, find, stored


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_record_holds_only_the_groups_that_its_workload_has_and_reads_back_whole(name):
    spec = find(name).spec()
    values = json.loads(json.dumps(spec.to_dict()))
    assert ("optimizer" in values) == ("training" in spec.groups)
    assert ("ipus_per_replica" in values) == ("ipu" in spec.groups)
    assert {p.name for p in spec.parameters()} <= set(values) and stored(values)[1] == spec


@pytest.mark.parametrize("name", ["probes", "custom", "matmul", "resnet", "llama"])
def test_a_result_without_unused_fields_loads_as_the_releases_result_with_them(name):
    old = read_json(ROOT / "tests/releases/32c06b5/files/runs" / name / "000000/000000_benchmark/work/result.json")
    plain = find(name).spec() if name in WORKLOADS else Spec()
    unused = asdict(plain).keys() - plain.to_dict().keys()
    new = {**old, "spec": {key: value for key, value in old["spec"].items() if key not in unused}}
    assert unused and json.dumps(upgraded(new), sort_keys=True) == json.dumps(upgraded(old), sort_keys=True)
