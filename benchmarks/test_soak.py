"""Tests that take minutes. `make soak` runs them."""

import signal

from support.processes import COUNTER, ENDLESS, Fleet, wait_until


def test_forty_robots_on_one_host_all_connect(tmp_path):
    with Fleet(tmp_path) as fleet:
        job = fleet.start(
            "train", env=COUNTER, env_kwargs={"seconds": 0.5}, robots=40, total_transitions=ENDLESS, policy_interval=30
        )
        wait_until(
            lambda: fleet.query("SELECT count(DISTINCT robot) FROM sessions WHERE transitions > 0") == [(40,)],
            what=lambda: job.output,
        )
        job.signal_all(signal.SIGINT)
        job.finish()
