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

from ros_offpolicy import Episodes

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
    """In a domain of its own, since it uses the root namespace."""
    monkeypatch.setenv("ROS_DOMAIN_ID", "58")
    lines = [text for page, kind, text in BLOCKS if (page.name, kind) == ("tutorial.md", "bash")]
    _, arm, check, operator, record, listing, page, discard, again, copy, train, compare, anew, deploy = "".join(
        lines
    ).splitlines()
    simulator = typed(arm)
    assert re.findall(r"^(?:warn|FAIL) +(/joy|robot_0)", typed(check).finish(), re.MULTILINE) == ["/joy"]
    end(simulator)
    simulator = typed(operator, "--seed", "0")
    typed(record).finish()
    assert re.search(r"^ 3 .* look at it", typed(listing).finish(), re.MULTILINE)
    server = typed(page, "--port", "0")
    assert urllib.request.urlopen(server.wait_until(lambda: re.search(r"http\S+", server.output))[0]).status == 200
    assert "1 more are discarded" in typed(discard).finish()
    end(server), end(simulator)

    simulator = typed(again, "--seed", "1")
    typed(copy, "pretrain_updates:=10").finish()
    assert "apprentice on cpu" in typed(train.replace("1000", "30")).finish()
    result = printed_json(typed(compare.replace("20", "3").partition(">")[0]).finish())
    assert result["policies"][0]["success_rate"] > 0 and len(result["comparisons"]) == 1
    assert anew == again
    driver = typed(deploy)
    driver.wait_for("acting")
    end(driver), end(simulator)

    episodes = ROOT / "docs/episodes.md"
    fleet.spawn(sys.executable, "-c", *scripts(episodes)).finish()
    for line in commands(episodes):  # for this arm, whose only long run is the recording
        if line.split()[1] in ("classifier", "import", "export"):
            typed(
                line.replace("shown runs/arm", "shown runs/trained")
                .replace("runs/arm", "runs/shown")
                .replace("arm.yaml", "lift.yaml")
            ).finish()
    assert (fleet.folder / "my_dataset/meta/info.json").exists() and (fleet.folder / "lab/lift-v0/data").exists()
    assert [entry["id"] for entry in Episodes(fleet.folder / "runs/scored").list(discarded=True)] == [3]


def test_a_base_policy(fleet, typed):
    score, train, compare, deploy = commands(ROOT / "docs/base-policy.md")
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
