import gc
import os
import tempfile
import threading
from pathlib import Path

import pytest

# Before anything starts DDS: stay on this machine, and give each pytest worker a domain of its own.
for name in (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "FASTDDS_DEFAULT_PROFILES_FILE",
):
    os.environ.pop(name, None)
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
if os.environ.get("ROS_DISTRO") == "humble":
    os.environ["ROS_LOCALHOST_ONLY"] = "1"
os.environ["ROS_DOMAIN_ID"] = str(
    int(os.environ.get("TEST_DOMAIN_ID", 60)) + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # hundreds of processes would each compile the package
# The workers share few cores, where a library's threads would spend their time spinning for each other.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
_home = tempfile.TemporaryDirectory()
os.environ["ROS_HOME"] = _home.name
_test = Path(__file__).parent
os.environ["PYTHONPATH"] = os.pathsep.join(
    [str(_test), str(_test.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
)


def pytest_collection_modifyitems(items):
    items.sort(
        key=lambda item: item.path.name not in ("test_guides.py", "test_docs.py")
    )  # their long tests would otherwise run last, alone
    gc.freeze()  # each full collection would walk all of torch


@pytest.fixture(autouse=True)
def _short_time_out(request):
    """For a test that hangs outside `wait_until`. The time-out in pyproject.toml is for an overloaded host."""
    from support.patience import time_out_unless

    finished = threading.Event()
    if request.path.is_relative_to(_test) and request.config.getoption("timeout") is None:
        threading.Thread(target=time_out_unless, args=(finished, 60), name="time-out", daemon=True).start()
    yield
    finished.set()


@pytest.fixture
def fleet(tmp_path):
    from support.processes import Fleet

    with Fleet(tmp_path) as fleet:
        yield fleet


@pytest.fixture
def robot():
    from support.ros_robot import RosRobot

    with RosRobot() as robot:
        yield robot


@pytest.fixture
def net(tmp_path):
    from support.network import Network

    return Network(tmp_path)
