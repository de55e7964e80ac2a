"""`python -m ros_vloc` is `vloc`."""

import sys

from ros_vloc.cli.main import main

sys.exit(main())
