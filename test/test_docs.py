"""The manual, run as it stands. A block whose first line is `# NAME.py` or `# NAME.yaml` is a file that others use."""

import contextlib
import json
import os
import pty
import re
import runpy
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Float64

from ros_offpolicy import read_transitions, write_transitions
from ros_offpolicy.cli.control import ACTIONS
from ros_offpolicy.cli.main import parser
from ros_offpolicy.cli.plan import make_plan
from ros_offpolicy.core.loading import load_settings, parse_arguments, parse_yaml, with_overrides
from ros_offpolicy.core.model import validate
from ros_offpolicy.data.importing.target import Target
from ros_offpolicy.learner.training import Training
from ros_offpolicy.robot.make_env import make_agents
from ros_offpolicy.robot.placement import Placement
from ros_offpolicy.robot.safety import Safety
from ros_offpolicy.task.act.options import ActionSpec

from support.importing import message, write_bag
from support.manual import BLOCKS, FILES, PAGES, ROOT, commands, scripts
from support.processes import wait_until
from support.ros_robot import RosRobot

HOLD_BUTTON_4 = """
import rclpy
from sensor_msgs.msg import Joy
rclpy.init()
node = rclpy.create_node("gamepad")
joy = node.create_publisher(Joy, "joy", 1)
node.create_timer(0.02, lambda: joy.publish(Joy(axes=[0.2] * 6, buttons=[0, 0, 0, 0, 1])))
rclpy.spin(node)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in FILES:
        monkeypatch.delitem(sys.modules, name.removesuffix(".py"), raising=False)


def test_the_settings_page_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "docs/make_settings.py"], text=True)
    assert made == (ROOT / "docs/settings.md").read_text(), "run `make docs`"


def test_links_lead_somewhere():
    for page in (*PAGES, ROOT / "benchmarks/README.md", ROOT / "CHANGELOG.md"):
        for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page, anchor)


def rehearse(job, overrides):
    """Make each robot's environment from the settings that its node would be handed, as far as a dry run goes."""
    if shown := overrides.get("demonstrations.runs"):
        recorded = {key: value for key, value in overrides.items() if key in ("config", "env")}
        spaces = Target(load_settings(recorded)).spaces
        seen = {key: value.repeat(2, 0) for key, value in spaces.copy_observation(spaces.observation.sample()).items()}
        arrays = dict.fromkeys(("observation", "next_observation"), seen if spaces.keyed else seen["observation"])
        arrays |= {"action": np.array([spaces.action.low] * 2)} | dict.fromkeys(
            ("reward", "terminated", "truncated"), (0, 1)
        )
        write_transitions(shown, arrays, recorded)
    plan = make_plan(job, overrides)
    handed = json.loads(plan.handover(plan.processes[0]))["settings"]
    for robot in {process.robot for process in plan.processes} - {None}:
        settings = with_overrides(parse_yaml(handed, "the plan"), {"robot": robot})
        settings.env_kwargs.pop("simulator", None)
        place = Placement(Safety(), f"/{robot}", dry_run=True, demonstrating=settings.role == "demonstrator")
        make_agents(settings, robot, place).env.close()


@pytest.mark.parametrize("line", sorted({line for page in PAGES for line in commands(page)}))
def test_every_command_is_understood_and_each_new_run_has_its_robots(line):
    command = shlex.split(line, comments=True)[1:]
    words = parser().parse_known_args(command)[1]
    assert not [word for word in words if word.startswith("--")]
    assert command[0] != "control" or words[0] in ACTIONS
    overrides = parse_arguments(word for word in words if ":=" in word)
    assert load_settings(overrides)
    if command[0] in ("train", "robot") and "resume" not in overrides:
        rehearse(command[0], overrides)


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".yaml")])
def test_every_config_gives_its_robots_and_a_model(name):
    from support.data import training_for

    rehearse("train", {"config": name})
    if name not in ("rover.yaml", "arm.yaml", "so101.yaml", "robot.yaml"):  # which train with their robots
        assert training_for(load_settings({"config": name}), 40, updates=1).updates == 1


@pytest.mark.parametrize("text", [text for _, kind, text in BLOCKS if kind == "yaml" and text not in FILES.values()])
def test_every_part_of_a_config_is_valid(text):
    values = parse_yaml(text, "the manual")
    assert validate(ActionSpec, values["action"]) if "action" in values else with_overrides(values, {})


@pytest.mark.processes
def test_the_rover_word_for_word(fleet):
    lines = (line for line in commands(ROOT / "docs/real-robot.md") if " init " not in line)

    def type_next(word):
        line = next(lines)
        assert word in line
        return again(line), line

    def again(line):
        return fleet.spawn("bash", "-c", f"PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH; exec {line}")

    def until_it_moves(job, line, wanted):
        """On a busy machine a sensor may count as silent. Then a person would type the line again."""
        while not base.speed:
            job.wait_until(lambda: base.speed or wanted in job.output.rpartition("[INFO]")[2])
            if not base.speed:
                again(line).popen.wait()

    with RosRobot("/") as base:
        base.publish("scan", LaserScan, lambda: LaserScan(ranges=[2.0] * 360))
        assert "FAIL" not in type_next("check")[0].finish()

        training, _ = type_next("train")
        training.wait_for("waiting for arming")
        assert "robot_0: done" in type_next("arm")[0].finish()
        training.wait_for("waiting for a manual reset")
        assert base.commands == []
        confirming, line = type_next("confirm-reset")
        confirming.finish()
        until_it_moves(training, line, "manual reset")
        assert "robot_0: done" in type_next("stop")[0].finish()
        wait_until(lambda: base.speed == 0 and "waiting for a release" in training.output)
        releasing, release = type_next("release")
        releasing.finish()
        training.signal_all(signal.SIGINT)
        training.finish()
        data = read_transitions("runs/rover")
        assert data["observation"].shape[1] == 25 and data["reward"].max() > 0 and data["action"][:, 0].max() <= 0.22

        sent = len(base.commands)
        dry, driver = type_next("dry_run")[0], type_next("deploy")[0]
        for job in (dry, driver):
            job.wait_for("waiting for arming")
        assert len(base.commands) == sent
        type_next("arm")[0].finish()
        until_it_moves(driver, release, "a release")
        assert type_next("stop")[0].finish().count("done") == 2
        wait_until(lambda: base.speed == 0 and "waiting for a release" in dry.output)
        for job in (dry, driver):
            job.signal_all(signal.SIGINT)
            job.finish()


@pytest.mark.processes
def test_the_arm_word_for_word(fleet, monkeypatch):
    """In a domain of its own, since it uses the root namespace. The time-outs are long, for a busy machine."""
    monkeypatch.setenv("ROS_DOMAIN_ID", "59")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    Path("arm.yaml").write_text(
        FILES["arm.yaml"].replace("env_kwargs:", "env_kwargs:\n  sensor_timeout: 30\n  command_timeout: 30")
    )
    page = ROOT / "docs/arms.md"
    lines = commands(page)
    check, record, console, train, deploy = lines[lines.index("ros-offpolicy check config:=arm.yaml") :][:5]
    fleet.spawn(*next(text for where, _, text in BLOCKS if where == page and text.startswith("python -m")).split())
    keyboard, terminal = pty.openpty()
    desk = fleet.spawn("bash", "-c", f"FORCE_COLOR=1 COLUMNS=200 exec {console} < {os.ttyname(terminal)}")
    fleet.spawn(*check.split()).finish()
    fleet.run_dir = Path("runs/shown").absolute()

    def answers():
        """Those on the last whole screen."""
        return re.findall(r"\d\d:\d\d:\d\d [\w :]+", "".join(desk.output.split("q: quit")[-2:-1]))

    def press(key, done):
        """As a person would, again if nothing comes of it. A key that overtook the one before would be a stop."""
        for _ in range(30):
            if value := done():
                return value
            before = answers()
            os.write(keyboard, key)
            if key not in b"\tq":
                desk.wait_until(lambda before=before: answers() != before)
            with contextlib.suppress(AssertionError):
                wait_until(done, 3)
        pytest.fail(desk.output[-3000:])

    def episodes():
        return fleet.query("SELECT success, total_reward FROM episodes")

    def waits_for(job, what, times=1):
        return job.output.count(f"waiting for {what}") >= times

    recording = fleet.spawn(*record.split(), "total_episodes:=1")
    recording.wait_for("waiting for arming")
    press(b"a", lambda: waits_for(recording, "a manual reset"))
    press(b"c", lambda: waits_for(recording, "teleoperation"))
    gamepad = fleet.spawn(sys.executable, "-c", HOLD_BUTTON_4)
    recording.wait_until(lambda: fleet.stored() > 2)
    press(b"y", episodes)
    press(b"c", lambda: "reached total_episodes" in recording.output)
    assert "demonstrations 1" in recording.finish()
    gamepad.signal_all(signal.SIGKILL)

    fleet.run_dir = Path("runs/arm").absolute()
    training = fleet.spawn(*train.split(), "pretrain_updates:=20")
    training.wait_for("waiting for arming")
    press(b"a", lambda: waits_for(training, "a manual reset"))
    press(b"c", fleet.stored)
    assert press(b"y", episodes) == [(1, 1)]
    press(b"n", lambda: episodes() == [(0, 0)])
    training.wait_until(lambda: waits_for(training, "a manual reset", 2))
    first = fleet.stored()
    press(b"c", lambda: fleet.stored() > first + 1)
    press(b" ", lambda: len(episodes()) == 2)
    press(b"y", lambda: episodes()[1] == (1, 1))
    wait_until(lambda: "50%" in desk.output and "robot_0: stop: done" in desk.output)
    training.signal_all(signal.SIGINT)
    assert "apprentice on cpu" in training.finish()
    data = read_transitions("runs/arm")
    assert len(data["step"]) == fleet.stored() and data["interrupted"][-1]
    assert (
        np.flatnonzero(data["reward"]).tolist() == np.flatnonzero(data["success"]).tolist() == [len(data["step"]) - 2]
    )
    assert np.flatnonzero(data["terminated"]).tolist() == [first - 1, len(data["step"]) - 2]

    driver = fleet.spawn(*deploy.split())
    driver.wait_until(lambda: waits_for(driver, "arming") and "policy" in desk.output.rpartition("in control")[2])
    press(b"\t", lambda: re.search(r">\s+policy", desk.output))
    press(b"a", lambda: "acting" in driver.output)
    press(b" ", lambda: waits_for(driver, "a release"))
    press(b"q", lambda: desk.popen.poll() is not None)
    desk.finish()


@pytest.mark.processes
def test_from_a_bag_to_a_pretrained_rover(fleet):
    """Word for word up to the training, of which only the learner is made."""
    page, scan = ROOT / "docs/data.md", message("sensor_msgs/msg/LaserScan", ranges=[2.0] * 360)
    odom = message("nav_msgs/msg/Odometry", twist={"twist": {"linear": {"x": 0.2}}})
    drive = message("geometry_msgs/msg/Twist", linear={"x": 0.2}, angular={"z": 1})
    topics = {"/scan": scan, "/odom": odom, "/cmd_vel": drive}
    write_bag(Path("my_bag"), [(i / 10, *entry) for i in range(21) for entry in topics.items()])
    assert "kept 20 transitions" in fleet.do(*shlex.split(commands(page)[0])[1:])
    exec(scripts(page)[0], {})
    assert read_transitions("runs/calmer")["reward"] == pytest.approx([0.1] * 20)
    overrides = parse_arguments(next(line for line in commands(page) if "demonstrations.runs" in line).split()[2:])
    training = Training(make_plan("train", overrides).settings, Target(load_settings(overrides)).spaces)
    training.load_demonstrations()
    assert len(training.replay) == 20 and training.pretrain()


def test_the_heater(robot):
    Heater = runpy.run_path("heater.py")["Heater"]
    robot.publish("temperature", Float64, lambda: Float64(data=40.0))
    power = robot.listen("power", Float64)
    with Heater(topic_namespace=robot.namespace, autostart=True, sensor_timeout=30) as env:
        env.reset()
        wait_until(lambda: env.step([2.0])[1] == 0 and power)
    wait_until(lambda: (power[0].data, power[-1].data) == (1, 0))


@pytest.mark.processes
def test_the_cart_from_check_to_python(fleet):
    """Word for word, but for the length of the run and its namespace."""

    def type_line(line, **more):
        command, *words = shlex.split(line, comments=True)[1:]
        job = fleet.spawn(sys.executable, "-m", "ros_offpolicy", command, *words, *fleet.words(**more) * bool(more))
        if command == "deploy":
            job.wait_for("acting")
            job.signal_all(signal.SIGINT)
        return job.finish()

    for line in commands(ROOT / "docs/your-environment.md"):
        assert "FAIL" not in type_line(line, total_transitions=300)
    for line in commands(ROOT / "docs/experiments.md"):
        if line.split()[1] in ("evaluate", "report", "export", "deploy"):
            type_line(line, **{"seed": 0} if "deploy" in line else {})
    assert Path("cart.png").exists() and Path("model.zip").exists()
    for script in scripts(ROOT / "docs/experiments.md"):
        fleet.spawn(sys.executable, "-c", script).finish()
