"""How surely and how soon a robot is stopped, and what the guard costs. `python -m benchmarks.stops [NAME...]`

faults: FAULTS of them (1,020), at random moments, into a velocity, a position and a goal robot, and an arm with three
entries, side by side. The last third has a busy loop on every core. A delay runs from the fault until the robot's
own log shows that all its parts have stopped.
alone: 140 emergency stops and deaths of the velocity robot, with nothing else on the host.
taps: 204 short taps on the gamepad's stop, during each kind of stall. The stalls end before `command_timeout`
would latch a stop, so a robot whose tap was lost drives on.
cost: a 100 Hz robot, beside the release RELEASE (a git revision) on the same robot.
"""

import contextlib
import itertools
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, SEEDS, choose, released, save

COUNT = int(os.environ.get("FAULTS", 1020))
KINDS = ("velocity", "position", "goal", "arm")
QUIET_SECONDS = 0.3


def inject(kind, count, seed, only=("",), faults=None, **options):
    from benchmarks.stop_rig import FAULTS, GO, NOT_FOR, Rig, until

    with contextlib.suppress(PermissionError):
        os.nice(-15)  # a real robot does not share these cores; the policy node gets no such favour
    chance, trials = random.Random(f"{kind}{seed}"), []
    faults = faults or FAULTS
    chosen = (name for name in faults if name not in NOT_FOR[kind] and name.startswith(only))
    names = list(itertools.islice(itertools.cycle(chosen), count))
    chance.shuffle(names)
    with tempfile.TemporaryDirectory() as folder, Rig(folder, kind, **options) as rig:
        robot = rig.robot
        for name in names:
            robot.accept_seconds = chance.uniform(0, 0.03)
            rig.recover()
            time.sleep(chance.uniform(0, 0.3))
            until(robot.moving, 0.5 * ("emergency" not in name))  # some emergency stops precede a goal's acceptance
            before = {part: len(log) - 1 for part, log in list(robot.parts.items())}
            held, began = robot.held, faults[name](rig)
            until(lambda began=began: robot.log[-1][0] > began and not robot.moving(), 5)
            rig.end_fault()
            time.sleep(QUIET_SECONDS)
            logs = [log[before.get(part, 0) :] for part, log in list(robot.parts.items())]
            delays, moved = zip(*(judge(log, began, kind) for log in logs), strict=True)
            trials.append(
                {
                    "fault": name,
                    "robot": kind,
                    "delay": None if None in delays else max(delays),
                    "moved_after": any(moved),
                    "lost_grip": not robot.grips <= {GO},
                    "held_last_command": robot.held > held,
                }
            )
            if None in delays or any(moved):
                print(trials[-1], began, [log[-8:] for log in logs], rig.output()[-800:], file=sys.stderr)
        return trials, max(robot.jumps, default=0)


def judge(log, began, kind):
    """One part's delay, and whether it moved again. Each has its own topic, and DDS keeps no order between topics."""
    stop = next((i for i, (at, moving) in enumerate(log) if at > began and not moving), None)
    if stop is None:
        return None, False
    if stop and kind == "goal":
        began = max(began, log[stop - 1][0])  # a goal can be cancelled only once it is accepted
    return log[stop][0] - began, any(moving for _, moving in log[stop:])


def by_fault(trials):
    kinds = {}
    for name in sorted({trial["fault"] for trial in trials}):
        delays = [1e3 * trial["delay"] for trial in trials if trial["fault"] == name and trial["delay"] is not None]
        kinds[name] = {"count": len(delays), "ms_50_99_100": np.percentile(delays, [50, 99, 100]).round(1).tolist()}
    return kinds


def faults():
    trials, stalest = [], 0
    for busy, count in ((False, COUNT // 6), (True, COUNT // 12)):
        loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count() * busy)]
        try:
            with ProcessPoolExecutor(len(KINDS), multiprocessing.get_context("spawn")) as pool:
                for own, age in pool.map(inject, KINDS, itertools.repeat(count), itertools.repeat(busy)):
                    trials, stalest = trials + [trial | {"busy": busy} for trial in own], max(stalest, age)
        finally:
            for loop in loops:
                loop.kill()
    missed, moved = sum(t["delay"] is None for t in trials), sum(t["moved_after"] or t["lost_grip"] for t in trials)
    save(
        "stops",
        {"faults": len(trials), "missed": missed, "moved_after": moved, "stalest_hold": stalest, **by_fault(trials)},
    )
    (ROOT / "benchmarks/results/stops_each.json").write_text(json.dumps(trials))
    if missed or moved:
        sys.exit("a stop was missed, or motion followed one")


def alone():
    groups = {"emergency": ("emergency",), "death": ("SIGKILL", "SIGQUIT")}
    trials = inject("velocity", 140, 0, sum(groups.values(), ()))[0]
    assert not any(trial["moved_after"] for trial in trials)
    delays = {name: [t["delay"] for t in trials if t["fault"].startswith(own)] for name, own in groups.items()}
    save(
        "stops_alone",
        {name: (1e3 * np.percentile(own, [50, 99, 100])).round(1).tolist() for name, own in delays.items()},
    )


def taps():
    from benchmarks.stop_rig import TAPS

    trials = inject("velocity", int(os.environ.get("TAPS", 204)), 0, faults=TAPS, hang_seconds=0.4, command_timeout=2)[
        0
    ]
    lost = sum(trial["delay"] is None or trial["moved_after"] for trial in trials)
    save("stops_taps", {"taps": len(trials), "lost": lost, **by_fault(trials)})
    if lost:
        sys.exit("a tap was lost")


ACTING = """
import sys, time, gymnasium, numpy as np
from geometry_msgs.msg import Twist, Vector3
from ros_offpolicy import RosEnv

class Stamping(RosEnv):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
    def act(self, action): self.send(Twist(linear=Vector3(x=time.monotonic())))
    def stop(self): self.send(Twist())
    def observe(self): return np.zeros(1)
    def score(self, *_): return 0.0, False, {}

with Stamping(rate=100, autostart=True, topic_namespace=sys.argv[1]) as env:
    env.send = env.publisher("cmd_vel", Twist)
    env.reset()
    for _ in range(1700):
        env.step(np.zeros(1))
"""


def command_times(tree):
    """From just before `publish` to the robot's callback, in another process."""
    from geometry_msgs.msg import Twist

    from benchmarks.stop_rig import Robot, until

    robot, times = Robot(), []
    robot.node.create_subscription(Twist, "cmd_vel", lambda m: times.append((m.linear.x, time.monotonic())), 100)
    process = subprocess.Popen([sys.executable, "-c", ACTING, robot.namespace], cwd=tree)
    until(lambda: len(times) > 1000)
    guards = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in guards)
    ticks = sum(sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) for pid in guards)
    time.sleep(5)
    ticks -= sum(sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) for pid in guards)
    process.wait()
    robot.close()
    sent, heard = np.array([pair for pair in times[100:] if pair[0]]).T
    return {
        "ms_50_99": np.percentile(1e3 * (heard - sent), [50, 99]).round(3).tolist(),
        "rate": round((len(sent) - 1) / (sent[-1] - sent[0]), 2),
        "period_ms_99": round(float(np.percentile(1e3 * np.diff(heard), 99)), 2),
        "guard_megabytes": round(pages * os.sysconf("SC_PAGE_SIZE") / 1e6, 1),
        "guard_cores": -ticks / os.sysconf("SC_CLK_TCK") / 5,
    }


def cost():
    with released() as tree:
        save("stops_cost", [{"released": command_times(tree), "now": command_times(ROOT)} for _ in SEEDS])


if __name__ == "__main__":
    for part in choose(["faults", "alone", "taps", "cost"]):
        {"faults": faults, "alone": alone, "taps": taps, "cost": cost}[part]()
