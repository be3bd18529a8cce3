"""The page speaks of the probes in operations, since the work of a product depends on the matrices' size."""

import json
import re
from pathlib import Path

from pytest import approx
from support.in_process import perjoule
from support.made_fleet import store_as_jube
from support.made_gpus import each_node, fleet


def test_the_page_bills_an_exaflop_and_a_summary_keeps_its_keys():
    for name in "ab":
        store_as_jube(Path(name), *each_node({name + host: gpus for host, gpus in fleet(3).items()}))
    owning = ("--node-price", 2e5, "--years", 5, "--utilisation", 0.8)
    perjoule("report", "a", "b", "--price", 1, *owning, "--out", "page.md", "--out", "summary.json")
    page = Path("page.md").read_text()
    assert "products" not in page.lower() and "Cost to own per exaFLOP" in page
    metrics = json.loads(Path("summary.json").read_text())["settings"][0]["metrics"]
    products_per_wh = metrics["products_per_wh"]["mean"]
    assert metrics["cost_per_million_products"]["mean"] == approx(1000 / products_per_wh)
    kwh = re.search(r"Electricity per exaFLOP(?s:.*?)at least ([\d.]+)", page)[1]
    assert float(kwh) == approx(1e18 / (2 * 16384**3) / products_per_wh / 1000, rel=0.01)
    assert re.search(r"Matmul TFLOP/s per device(?s:.*?)H100 \| 6\d\d", page)
