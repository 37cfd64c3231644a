"""Delivery under faults, with real processes. `python -m benchmarks.faults [kills] [stalls] [network] [memory]`

`network` needs root, iproute2 and nftables. It makes three network namespaces that reach nothing but each other.
"""

import contextlib
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks import common
from benchmarks.common import choose, evaluate, namespace, query, save, start, stop, stored, wait_until
from benchmarks.tasks import read_steps
from ros_offpolicy import read_transitions

ENDLESS = 10**9


def timed(folder, seconds, **settings):
    options = {"low": seconds, "log": str(folder), "paced": True}
    place = {"namespace": namespace(), "run_dir": folder / "run", "outbox_dir": folder / "outbox"}
    return {"config": "pendulum", "env": "benchmarks.tasks:Timed", "env_kwargs": options, **place, **settings}


def audit(folder):
    """Compare the journal with the environments' own notes, in which each step's observation is unique."""
    journal = Counter(row.tobytes() for row in read_transitions(folder / "run")["next_observation"])
    made, tails, holes = Counter(), {}, 0
    for pid, steps in read_steps(folder).items():
        keys = [row.tobytes() for row in steps[:, 2:].astype(np.float32)]
        made.update(keys)
        found = np.flatnonzero([key in journal for key in keys])
        kept = found[-1] + 1 if len(found) else 0
        holes += int(kept - len(found))
        tails[pid] = (len(keys) - int(kept), float(steps[-1, 0] - steps[kept, 0]) if kept < len(keys) else 0.0)
    return {
        "finished": made.total(),
        "stored": journal.total(),
        "stored_twice": (journal - made).total(),
        "holes": holes,
    }, tails


def kills(folder, count=50):
    shared = timed(folder, 0.02, total_transitions=ENDLESS, checkpoint_interval=2)
    settings = {"learner": shared, **{f"r{i}": shared | {"robot": f"r{i}", "real_time": i < 2} for i in range(4)}}
    jobs = {name: start("learner" if name == "learner" else "robot", values) for name, values in settings.items()}
    wait_until(lambda: stored(folder / "run"))
    chance, victims, killed = random.Random(0), Counter(), set()
    for _ in range(count):
        time.sleep(chance.uniform(0.5, 5))
        name = chance.choice(list(jobs))
        killed |= set(common.nodes(jobs[name]))
        os.killpg(jobs[name].pid, signal.SIGKILL)
        jobs[name].wait()
        victims["learner" if name == "learner" else "robot"] += 1
        jobs[name] = start("learner" if name == "learner" else "robot", settings[name] | {"resume": True})
    wait_until(lambda: query(folder / "run", "SELECT max(updates) > 12000 FROM policies") == [(1,)])
    statuses = stop(*(job for name, job in jobs.items() if name != "learner")) + stop(jobs["learner"])
    result, tails = audit(folder)
    return result | {
        "kills": victims,
        "exit_statuses": statuses,
        "missing_in_tails": sum(steps for steps, _ in tails.values()),
        "missing_without_a_kill": sum(steps for pid, (steps, _) in tails.items() if pid not in killed),
        "longest_tail_seconds": max(seconds for _, seconds in tails.values()),
        "mean_return": evaluate(folder / "run", 100, "env:=Pendulum-v1", "env_kwargs:={}")["mean_return"],
    }


def stalls(folder, robots=40, seconds=90):
    """Every node is frozen at random for 0.5 to 3 s, nearly half of the time, as on an overloaded host."""
    job = start("train", timed(folder, 0.5, total_transitions=ENDLESS, robots=robots))
    counts, frozen, chance = "SELECT robot, sum(transitions) FROM sessions GROUP BY robot", {}, random.Random(0)
    wait_until(lambda: sum(count > 0 for _, count in query(folder / "run", counts)) == robots, 600)
    nodes, end = common.nodes(job), time.monotonic() + seconds
    while (now := time.monotonic()) < end or frozen:
        for pid in nodes:
            if now > frozen.get(pid, now):
                os.kill(pid, signal.SIGCONT)
                del frozen[pid]
            elif pid not in frozen and now < end and chance.random() < 0.05:
                os.kill(pid, signal.SIGSTOP)
                frozen[pid] = now + chance.uniform(0.5, 3)
        time.sleep(0.1)
    time.sleep(20)
    before = set(query(folder / "run", counts))
    time.sleep(10)
    delivering = len(set(query(folder / "run", counts)) - before)
    stop(job)
    return audit(folder)[0] | {"robots": robots, "delivering_afterwards": delivering}


@contextlib.contextmanager
def hosts():
    """Three namespaces on a bridge that lies in the first. Yields a function that runs a command in one."""
    names = [f"offpolicy{os.getpid()}_{i}" for i in range(3)]

    def inside(host, line):
        subprocess.run(["ip", "netns", "exec", names[host], *line.split()], check=True)

    try:
        for name in names:
            subprocess.run(["ip", "netns", "add", name], check=True)
        inside(0, "ip link add wire type bridge mcast_snooping 0")
        for i, name in enumerate(names):
            if i:
                inside(0, f"ip link add port{i} type veth peer name wire netns {name}")
                inside(0, f"ip link set port{i} master wire up")
            for line in (f"addr add 10.77.0.{i + 1}/24 dev wire", "link set wire up", "link set lo up"):
                inside(i, f"ip {line}")
            # On ingress, so that single packets are lost and not whole datagrams.
            inside(i, "nft add table netdev air")
            inside(i, "nft add chain netdev air in { type filter hook ingress device wire priority 0 ; }")
            inside(i, "nft add rule netdev air in ether type ip numgen random mod 100 < 10 drop")
        yield names, inside
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def network(folder):
    large = {"hyperparameters.policy_kwargs.net_arch": {"pi": [1120, 1120], "qf": [32]}, "updates_per_transition": 0.05}
    shared, run_dir = timed(folder, 0.05, total_transitions=ENDLESS, real_time=True, **large), folder / "run"
    environment = os.environ | {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET",
        "FASTDDS_BUILTIN_TRANSPORTS": "UDPv4?max_msg_size=1400",
    }
    with hosts() as (names, inside), contextlib.ExitStack() as cleanup:
        jobs = []
        for i, name in enumerate(names):
            jobs.append(
                start(
                    "robot" if i else "learner", shared | {"robot": f"r{i}"}, ["ip", "netns", "exec", name], environment
                )
            )
            cleanup.callback(stop, jobs[-1])
        wait_until(lambda: query(run_dir, "SELECT count(*) FROM sessions WHERE transitions > 200") == [(2,)])
        inside(0, "ip link set port1 nomaster")
        inside(0, "ip link set port2 nomaster")
        cut = time.monotonic()
        time.sleep(30)
        before = query(run_dir, "SELECT max(version) FROM policies")[0][0]
        inside(0, "ip link set port1 master wire")
        inside(0, "ip link set port2 master wire")
        healed, made = time.monotonic(), sum(map(len, read_steps(folder).values()))
        wait_until(lambda: stored(run_dir) >= made)
        caught_up = time.monotonic() - healed
        wait_until(lambda: len(set((data := read_transitions(run_dir))["robot"][data["policy"] > before])) == 2)
        renewed = time.monotonic() - healed
        stop(*jobs[1:])
    steps = read_steps(folder).values()
    return audit(folder)[0] | {
        "policy_megabytes": (run_dir / "policy.onnx").stat().st_size / 1e6,
        "rates_in_partition_of_20": [
            float(((s[:, 0] > cut) & (s[:, 0] < healed)).sum() / (healed - cut)) for s in steps
        ],
        "seconds_to_catch_up": caught_up,
        "seconds_to_a_new_policy": renewed,
    }


def memory_and_resume(folder):
    """Replay is full from 100,000 transitions on. Resuming is timed from the command until replay is rebuilt."""
    run_dir, sizes, seconds = folder / "run", {}, {}
    given = {"updates_per_transition": 0.002, "hyperparameters.buffer_size": 100_000, "robots": 2}
    given["hyperparameters.policy_kwargs.net_arch"] = [256, 256]
    settings = {
        "config": "pendulum",
        "run_dir": run_dir,
        "namespace": namespace(),
        "total_transitions": ENDLESS,
        **given,
    }

    def time_resume():
        last, started = query(run_dir, "SELECT max(version) FROM policies")[0][0], time.monotonic()
        job = start("learner", settings | {"resume": True, "hyperparameters.buffer_size": 10**6})
        wait_until(lambda: query(run_dir, f"SELECT 1 FROM policies WHERE version > {last}"))
        seconds[stored(run_dir)] = time.monotonic() - started
        stop(job)

    common.train(run_dir, settings | {"total_transitions": 100_000})
    time_resume()
    job = start("train", settings | {"resume": True})
    for goal in (130_000, 550_000, 1_000_000, 1_300_000):
        wait_until(lambda goal=goal: stored(run_dir) >= goal, 900)
        sizes[goal] = common.memory(job)
    stop(job)
    time_resume()
    return {"megabytes": sizes, "resume_seconds": seconds}


if __name__ == "__main__":
    CASES = {"kills": kills, "stalls": stalls, "network": network, "memory": memory_and_resume}
    for case in choose(CASES):
        with tempfile.TemporaryDirectory() as temporary:
            save(f"faults_{case}", CASES[case](Path(temporary)))
