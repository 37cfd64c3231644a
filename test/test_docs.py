"""The examples in the manual. A block whose first line is `# NAME.py` or `# NAME.yaml` is a file that others use."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from std_msgs.msg import Float64

from ros_offpolicy.cli.control import ACTIONS
from ros_offpolicy.cli.main import parser
from ros_offpolicy.core.loading import load_settings, parse_arguments

from support.processes import wait_until

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    block for page in PAGES for block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
]
FILES = {name[1]: text for _, text in BLOCKS if (name := re.match(r"# (\w+\.(py|yaml))\n", text))}
COMMANDS = [
    shlex.split(line, comments=True)[1:]
    for kind, text in BLOCKS
    for line in text.splitlines()
    if line.startswith("ros-offpolicy ")
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def test_the_settings_page_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "docs/make_settings.py"], text=True)
    assert made == (ROOT / "docs/settings.md").read_text(), "run `make docs`"


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                page,
                anchor,
            )


def test_every_command_is_understood():
    for command in COMMANDS:
        words = parser().parse_known_args(command)[1]
        assert not [word for word in words if word.startswith("--")]
        assert command[0] != "control" or words[0] in ACTIONS
        assert load_settings(parse_arguments(word for word in words if ":=" in word))


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".yaml") and name != "rover.yaml"])
def test_every_config_gives_an_environment_and_a_model(name):
    from support.data import training_for

    assert training_for(load_settings({"config": name}), 20, updates=1).updates == 1


def test_the_rover(robot):
    from sensor_msgs.msg import LaserScan

    robot.publish("scan", LaserScan, lambda: LaserScan(ranges=[0.1] * 360))
    env = robot.started(**load_settings({"config": "rover.yaml"}).env_kwargs | {"reset": None, "sensor_timeout": 30})
    assert env.step([0.2, 0])[1:3] == (-10, True)


def test_the_heater(robot):
    from heater import Heater

    robot.publish("temperature", Float64, lambda: Float64(data=40.0))
    power = robot.listen("power", Float64)
    with Heater(topic_namespace=robot.namespace, autostart=True, sensor_timeout=30) as env:
        env.reset()
        wait_until(lambda: env.step([2.0])[1] == 0 and power)
    wait_until(lambda: (power[0].data, power[-1].data) == (1, 0))


@pytest.mark.processes
def test_the_cart_from_check_to_python(fleet):
    assert "FAIL" not in fleet.do("check", config="cart.yaml")
    fleet.do("train", config="cart.yaml", run_dir="runs/cart", total_transitions=300)
    scripts = [text for kind, text in BLOCKS if kind == "python" and text not in FILES.values()]
    assert scripts
    for script in scripts:
        fleet.spawn(sys.executable, "-c", script).finish()
