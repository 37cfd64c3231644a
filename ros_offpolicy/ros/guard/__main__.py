"""The guard's program. It is run by its path, so that no module of the user's, nor Gymnasium, is ever imported."""

import json
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).resolve().parent)]
    package = sys.modules["ros_offpolicy"] = types.ModuleType("ros_offpolicy")
    package.__path__ = [str(Path(__file__).parents[2])]

    from ros_offpolicy.ros.guard.process import main

    sys.exit(main(json.loads(sys.argv[1])))
