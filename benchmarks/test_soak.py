"""Tests that take minutes. `make soak` runs them."""

import random
import signal

from support.processes import COUNTER, ENDLESS, finished_steps, stored_steps, wait_until


def test_forty_robots_on_one_host_all_connect(fleet):
    job = fleet.start(
        "train", env=COUNTER, env_kwargs={"seconds": 0.5}, robots=40, total_transitions=ENDLESS, policy_interval=30
    )
    wait_until(
        lambda: fleet.query("SELECT count(DISTINCT robot) FROM sessions WHERE transitions > 0") == [(40,)],
        what=lambda: job.output,
    )
    job.signal_all(signal.SIGINT)
    job.finish()


def test_sigkills_cost_only_the_tail_of_a_killed_robot(fleet):
    shared = {"env": COUNTER, "env_kwargs": {"log": str(fleet.folder), "seconds": 0.02}, "total_transitions": ENDLESS}
    starts = {
        "learner": lambda **more: fleet.start("learner", checkpoint_interval=0.2, **shared, **more),
        "real": lambda: fleet.start("robot", robot="real", real_time=True, **shared),
        "sim": lambda: fleet.start("robot", robot="sim", **shared),
    }
    jobs, killed = {name: start() for name, start in starts.items()}, set()
    fleet.wait_for_more(20, "real")
    for victims in random.Random(0).sample([["learner"], ["sim"], ["learner", "real"]], 3):
        for name in victims:
            killed |= set(jobs[name].processes())
            jobs[name].signal_all(signal.SIGKILL)
            jobs[name].popen.wait()
        for name in victims:
            jobs[name] = starts[name](resume=True) if name == "learner" else starts[name]()
        for name in ("real", "sim"):
            pid = jobs[name].node("environment_node")
            wait_until(lambda pid=pid: finished_steps(fleet).get(pid, 0) > 20)
            fleet.wait_for_more(20, name)
    for name in ("real", "sim", "learner"):
        jobs[name].signal_all(signal.SIGTERM)
        jobs[name].finish()
    stored = stored_steps(fleet)
    assert set(stored.values()) == {1}
    for pid, finished in finished_steps(fleet).items():
        steps = sorted(step for own, step in stored if own == pid)
        assert steps == list(range(1, len(steps) + 1))
        assert finished - len(steps) < (50 if pid in killed else 1)
