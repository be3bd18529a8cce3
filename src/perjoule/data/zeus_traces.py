"""The traces that were published with Zeus 0.1.0 (ml-energy/zeus, Apache-2.0)."""

from __future__ import annotations

from pathlib import Path

from perjoule.core.errors import InputError
from perjoule.core.locations import cache_dir
from perjoule.data.download import Progress, download

URL = "https://raw.githubusercontent.com/ml-energy/zeus/6c02e49a2722db7c930d3a47a7cd7150f0b39b58/trace"
# The training trace comes last: the simulator takes a folder that has it for complete.
SHA256 = {
    "summary_power_v100.csv": "f0b066dd1a451bd78f730e001ac3a7c411979bc7f0846f12c1a9fb604aa90628",
    "summary_power_a40.csv": "f4ec111fc9b06b353182faab9160ecb1236a486b2741ed93383b80497332031e",
    "summary_power_p100.csv": "158e9a6784b6e2d26710529b132cf173b227dc8688f4931c19a637bce2b7503b",
    "summary_power_rtx6000.csv": "edccecc7f8b7a6102962b03f0f37767dd9cd2f03469ebccadc9805e82901bdc4",
    "summary_train.csv": "076b35615349ee624403006e5ad67fd9ebda92af690c7750f8bb0c2ab92c0cf4",
}
GPUS = [name.removeprefix("summary_power_").removesuffix(".csv") for name in SHA256 if "_power_" in name]


def default_folder() -> Path:
    return cache_dir() / "data" / "zeus-traces"


def fetch_traces(url: str, folder: Path, gpus: list[str], progress: Progress) -> int:
    """Download the traces of these GPUs, and return how many files were not there yet."""
    import pooch

    wanted = [f"summary_power_{gpu}.csv" for gpu in gpus]
    names = [name for name in SHA256 if name in wanted or "_power_" not in name]
    for name in names:
        if (folder / name).exists() and pooch.file_hash(folder / name) != SHA256[name]:
            raise InputError(f"{folder / name} is not the published file. Move it away, or choose another --out.")
    lacking = [name for name in names if not (folder / name).exists()]
    for done, name in enumerate(lacking, 1):
        remedy = "Give --url a mirror, or copy the files and use `simulate --trace-dir`."
        download(f"{url.rstrip('/')}/{name}", folder / name, remedy, sha256=SHA256[name])
        progress(done, len(lacking))
    return len(lacking)
