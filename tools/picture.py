"""Draw the README's picture of the report, from made-up runs of two machines. Run it as `make picture`."""

import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.browser import browser, visit  # noqa: E402
from support.in_process import perjoule  # noqa: E402
from support.tender import make_series  # noqa: E402

PICTURE = ROOT / "docs/figures/report.png"
# The seconds of a run and the watts of a GPU.
MACHINES = {"North": (7.5, 620.0), "South": (8.2, 510.0)}
VIEWPORT = {"width": 1000, "height": 512}


def write_page(folder):
    labels = []
    for name, (seconds, watts) in MACHINES.items():
        make_series(folder / name, (4, 8, 16), lambda n, s=seconds: s * (1 + 0.004 * n), watts, model="800M", hz=4)
        labels += ["--label", name, str(folder / name)]
    page = folder / "report.html"
    perjoule("report", *labels, "--title", "Two offers (made-up runs)", "--out", str(page))
    return page


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, browser() as chromium:
        visit(chromium, write_page(Path(scratch)), VIEWPORT).page.screenshot(path=PICTURE)
