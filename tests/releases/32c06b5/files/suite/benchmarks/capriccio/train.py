#!/usr/bin/env python3
"""Fine-tune a text classifier on Capriccio, and measure time and energy to an accuracy. See --help."""

import sys
from pathlib import Path

# In a checkout, or in a run's copy of one, perjoule needs no install.
sys.path[0] = str(Path(__file__).resolve().parents[2] / "src")

from perjoule.cli.train import main

sys.exit(main("capriccio"))
