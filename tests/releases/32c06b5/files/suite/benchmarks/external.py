#!/usr/bin/env python3
"""Run any workload, and measure it: external.py module:Class [FLAGS]. See --help after the name."""

import sys
from pathlib import Path

# In a checkout, or in a run's copy of one, perjoule needs no install.
sys.path[0] = str(Path(__file__).resolve().parents[1] / "src")

from perjoule.cli.train import main

sys.exit(main(sys.argv.pop(1)) if sys.argv[1:] else __doc__)
