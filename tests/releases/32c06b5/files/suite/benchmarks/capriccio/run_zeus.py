#!/usr/bin/env python3
"""Fine-tune on one Capriccio slice after another, with Zeus choosing the batch size."""

import sys
from pathlib import Path

# In a checkout, perjoule needs no install.
sys.path[0] = str(Path(__file__).resolve().parents[2] / "src")

from perjoule.cli import recur
from perjoule.cli.series_flags import launch

sys.exit(launch(recur.add_arguments, recur.execute, __doc__))
