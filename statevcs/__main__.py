"""Runs `python -m statevcs`."""

import sys

from statevcs.entry import main

sys.exit(main())
