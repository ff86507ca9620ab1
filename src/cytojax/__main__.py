"""`python -m cytojax` is the command."""

import sys

from cytojax.cli import main

sys.exit(main())
