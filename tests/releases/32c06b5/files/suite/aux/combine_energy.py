#!/usr/bin/env python3
"""Combine the ranks' energy files, counting each sensor once. See --help."""

import sys
from pathlib import Path

# In a checkout, or in a run's copy of one, perjoule needs no install.
sys.path[0] = str(Path(__file__).resolve().parents[1] / "src")

from perjoule.cli.combine import main

sys.exit(main())
