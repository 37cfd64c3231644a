"""Large runs, and the page in Chromium. `python -m benchmarks.page [large] [edit] [playing] [beside] [stop]`

large: a million transitions in 10,000 episodes. edit: how long an edit of such a run holds up its live learner.
playing: 300 steps of two 128x128 cameras of noise.
beside: a run with and without an open Live view, in turns. stop: from the browser's key event to the robot's stop.
"""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.common import COMMAND, ROOT, SEEDS, choose, namespace, run, save, start, wait_until
from benchmarks.common import stop as end
from benchmarks.fleet import observe
from ros_offpolicy import Episodes, write_transitions


class Cameras(gymnasium.Env):
    """Only its spaces are used."""

    _image = gymnasium.spaces.Box(0, 255, (128, 128, 3), np.uint8)
    observation_space = gymnasium.spaces.Dict({"front": _image, "side": _image})
    action_space = gymnasium.spaces.Box(-2, 2, (1,))


def store(folder, env, seen, length):
    before, after = ({key: part[cut] for key, part in seen.items()} for cut in (slice(-1), slice(1, None)))
    count, sides = len(next(iter(before.values()))), {"observation": before, "next_observation": after}
    arrays = {side: parts.get("observation", parts) for side, parts in sides.items()}
    arrays |= {"action": np.zeros((count, 1)), "reward": np.ones(count), "terminated": np.zeros(count, bool)}
    write_transitions(folder, arrays | {"truncated": np.arange(count) % length == length - 1}, {"env": env})


@contextlib.contextmanager
def opened(folder, *words):
    """A page that has the token, and the server's address."""
    from playwright.sync_api import sync_playwright

    server = subprocess.Popen([*COMMAND, "ui", folder, *words, "--port", "0"], cwd=ROOT, stdout=subprocess.PIPE)
    try:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(address := re.search(r"http\S+", server.stdout.readline().decode())[0])
            page.wait_for_timeout(2000)
            yield page, address.partition("/?")[0]
    finally:
        server.terminate()


def seconds(job):
    started = time.perf_counter()
    job()
    return round(time.perf_counter() - started, 2)


def until_shown(page, address, selector):
    return seconds(lambda: (page.goto(address), page.wait_for_function(f"document.querySelector('{selector}')")))


def export_megabytes(folder, form):
    line = [*COMMAND, "export", folder, "--format", form, "--output", f"{folder}_{form}"]
    code = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); print(resource.getrusage(-1)[2])"
    )
    return int(subprocess.check_output([COMMAND[0], "-c", code, *line]).split()[-1]) // 1024


def large(folder):
    seen = np.random.default_rng(0).uniform(-1, 1, (10**6 + 1, 3))
    for name, count in (("large", 10**6), ("tenth", 10**5)):
        store(folder / name, "Pendulum-v1", {"observation": seen[: count + 1]}, 100)
    results = {
        "list": seconds(lambda: run("episodes", folder / "large")),
        "edit": seconds(lambda: run("episodes", folder / "large", "--success", "5000:50")),
    }
    if shutil.which("chromium"):
        with opened(folder) as (page, server):
            results["page"] = [until_shown(page, f"{server}/episodes?run=large", "tbody td") for _ in SEEDS]
    for form in ("lerobot", "minari"):
        results[f"{form}_megabytes"] = [export_megabytes(folder / name, form) for name in ("tenth", "large")]
    return results


class Timed:
    """An observer of nothing: it notes when each of the learner's updates ends, from inside its process."""

    def __init__(self):
        from ros_offpolicy.learner.training import Training

        update, log = Training.update, Path(os.environ["UPDATES"]).open("a", 1)  # noqa: SIM115
        Training.update = lambda *given: (update(*given), print(time.monotonic(), file=log))


def edit(folder):
    """With `normalize`, whose moments an edit makes anew. The learner is far behind, so it never rests."""
    seen, log = np.random.default_rng(0).uniform(-1, 1, (10**6 + 1, 3)), folder / "updates"
    store(folder / "shown", "Pendulum-v1", {"observation": seen}, 100)
    given = {"env": "Pendulum-v1", "run_dir": folder / "run", "namespace": namespace(), "pretrain_updates": 0}
    given |= {"demonstrations.runs": folder / "shown", "hyperparameters.normalize": True, "threads": 1}
    given |= {"observers": ["benchmarks.page:Timed"], "updates_per_transition": 1000}
    job, pauses = start("train", given, environment=os.environ | {"UPDATES": str(log)}), {}
    try:
        wait_until(lambda: log.exists() and log.stat().st_size > 1000)
        for name, change in {"none": {}, "mark": {"success": {5000: 50}}, "discard": {"discard": [7000]}}.items():
            began = time.monotonic()
            if change:
                Episodes(folder / "shown").edit(**change)
            time.sleep(6)
            pauses[name] = round(float(np.diff([at for at in np.loadtxt(log) if at > began - 1]).max()), 2)
    finally:
        end(job)
    return {"longest_pause": pauses}


def playing(folder):
    frames = np.random.default_rng(0).integers(0, 256, (2, 1201, 128, 128, 3), np.uint8)
    store(folder / "run", "benchmarks.page:Cameras", {"front": frames[0], "side": frames[1]}, 300)
    with opened(folder) as (page, server):
        results = {"from_address": until_shown(page, f"{server}/episodes?run=run", "img[src]"), "from_list": []}
        for number in (2, 3, 4):
            shown = f"document.querySelector('.player').innerText.includes('Episode {number}')"
            shown += " && document.querySelector('img[src]')"
            results["from_list"].append(
                seconds(lambda shown=shown: (page.keyboard.press("ArrowDown"), page.wait_for_function(shown)))
            )
    return results


def beside(folder):
    """The browser shares the cores with the robot and the learner. The learner is always behind."""
    results, tempfile.tempdir = {"closed": [], "open": []}, str(folder)
    for _, state in ((seed, state) for seed in SEEDS for state in results):
        given = {"real_time": True, "updates_per_transition": 20, "threads": 1, "namespace": namespace()}
        with contextlib.ExitStack() as stack:
            if state == "open":
                page, server = stack.enter_context(opened(folder, f"namespace:={given['namespace']}"))
                page.goto(f"{server}/live")
            (steps,), facts = observe(1, 10, {"low": 0.01, "paced": True}, **given)
        periods = np.percentile(np.diff(steps[:, 0]), [50, 99]) * 1e3
        results[state].append({"period_ms": periods.round(2).tolist(), "updates": round(facts["updates_per_second"])})
    tempfile.tempdir = None
    return results


def stop(folder):
    from benchmarks.stop_rig import Rig, until

    delays = []
    with Rig(folder, "velocity") as rig, opened(folder, f"namespace:={rig.robot.namespace}") as (page, server):
        rig.recover()
        page.goto(f"{server}/live")
        page.get_by_text("acting").wait_for()
        for pause in np.random.default_rng(0).uniform(0.05, 0.2, 100):
            time.sleep(pause)
            began = time.monotonic()
            page.keyboard.press(" ")
            assert until(lambda: not rig.robot.moving(), 5)
            delays.append(1e3 * (next(at for at, moving in rig.robot.log if at > began and not moving) - began))
            page.get_by_text("confirmed by its guard").wait_for()
            rig.recover()
    return {"ms_50_99_100": np.percentile(delays, [50, 99, 100]).round(1).tolist()}


if __name__ == "__main__":
    os.chdir(ROOT)
    CASES = {case.__name__: case for case in (large, edit, playing, beside, stop)}
    for name in choose(CASES):
        with tempfile.TemporaryDirectory() as place:
            save(f"page_{name}", CASES[name](Path(place)))
