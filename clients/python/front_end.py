"""What the kiln command runs. As a script, it imports from beside itself, and not the current folder."""

import sys

from kiln_hf.command import main

sys.exit(main())
