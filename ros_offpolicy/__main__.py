import sys

from ros_offpolicy.cli.main import main

sys.exit(main())
