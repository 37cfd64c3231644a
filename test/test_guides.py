"""The tutorial and the how-to pages, word for word but for the lengths of their runs."""

import json
import os
import re
import shlex
import signal
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml

from ros_offpolicy import Episodes

from support.datasets import arm, reaching
from support.manual import BLOCKS, FILES, ROOT, commands, scripts

pytestmark = pytest.mark.processes


@pytest.fixture
def typed(fleet, monkeypatch):
    """Starts a line of the manual, in a folder that has the manual's files."""
    for name, text in FILES.items():
        (fleet.folder / name).write_text(text)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    return lambda line, *more: fleet.spawn(*shlex.split(line, comments=True), *more)


def end(job):
    job.signal_all(signal.SIGINT)
    return job.finish()


def printed_json(output):
    return json.loads(output[output.index("{\n") : output.rindex("\n}") + 2])


def test_the_tutorial(fleet, typed, monkeypatch):
    """In a domain of its own, since it uses the root namespace. `make soak` holds what it promises of learning."""
    monkeypatch.setenv("ROS_DOMAIN_ID", "58")
    (fleet.folder / "robot.yaml").unlink()
    lines = "".join(text for page, kind, text in BLOCKS if (page.name, kind) == ("tutorial.md", "bash")).splitlines()
    _, arm, init, check, operator, record, listing, page, helper, copy, train, plain, compare, *deploying = lines
    anew, deploy, arming, attempt = deploying
    assert arm == plain == anew
    simulator = typed(arm)
    simulator.wait_until(lambda: typed(init).popen.wait() == 0)
    assert yaml.safe_load((fleet.folder / "robot.yaml").read_text()) == yaml.safe_load(FILES["robot.yaml"])
    assert "FAIL" not in typed(check).finish()
    end(simulator)
    simulator = typed(operator, "--seed", "0")
    typed(record.replace(":=5", ":=2")).finish()
    assert re.search(r"^ ?2 .* yes +person", typed(listing).finish(), re.MULTILINE)
    server = typed(page, "--port", "0")
    assert urllib.request.urlopen(server.wait_until(lambda: re.search(r"http\S+", server.output))[0]).status == 200
    end(server), end(simulator)

    simulator = typed(helper, "--seed", "1")
    assert copy == train.replace("9000", "1").replace("trained", "copied")
    assert "a person has taken over" in typed(train.replace("9000", "200"), "pretrain_updates:=10").finish()
    short = "env_kwargs.max_episode_steps:=10"
    compare = compare.replace("15", "1").replace("copied", "trained/policy.onnx").partition(">")[0]
    assert len(printed_json(typed(compare, short).finish())["comparisons"]) == 1
    end(simulator)
    simulator, driver = typed(arm), typed(deploy, short)
    driver.wait_for("waiting for arming")
    typed(arming).finish()
    assert "out of time without success, after 10 steps" in typed(attempt).finish(status=1)
    end(driver), end(simulator)


def test_reviewing_and_exporting(fleet, typed):
    task = arm(success="manual")
    (fleet.folder / "arm.yaml").write_text(json.dumps(task))
    for name in ("shown", "arm"):
        reaching(fleet.folder / "runs" / name, 15, len(name), **task)
    page = ROOT / "docs/episodes.md"
    fleet.spawn(sys.executable, "-c", *scripts(page)).finish()
    for line in (line for line in commands(page) if line.split()[1] in ("classifier", "import", "export")):
        typed(line).finish()
    assert (fleet.folder / "my_dataset/meta/info.json").exists() and (fleet.folder / "lab/lift-v0/data").exists()
    assert len(Episodes(fleet.folder / "runs/scored").list()) == 15


def test_a_base_policy(fleet, typed):
    score, train, compare, deploy = commands(ROOT / "docs/base-policy.md")[:4]
    alone = printed_json(typed(score).finish())
    typed(train.replace("15000", "300"), *fleet.words()).finish()
    trained, base = printed_json(typed(compare.replace("20", "10")).finish())["policies"]
    assert trained["policy_version"] == 0  # so short a run proves nothing, and leaves the base as it was
    assert trained["mean_return"] == pytest.approx(base["mean_return"]) == alone["mean_return"]
    driver = typed(deploy, *fleet.words())
    driver.wait_for("acting")
    end(driver)


def test_a_late_robot(fleet, typed):
    train, score = commands(ROOT / "docs/latency.md")
    typed(train, *fleet.words(total_transitions=600, robots=1)).finish()
    assert "about 4 ticks late" in typed("ros-offpolicy report runs/late").finish()
    assert printed_json(typed(score).finish())["episodes"] == 20
