"""The simulated arm. `python -m benchmarks.arm [reach] [lift] [alone] [taught] [console]`

reach: `arm_reach`, scored on 100 new episodes, and under the policy node; set ACTING_PYTHON to one without torch.
lift, alone: `arm_lift` with and without the scripted operator. An evaluator, which nobody helps, plays 20 episodes
every 500 transitions, and the run ends when all of them succeed. That policy is then scored on 100 new episodes.
taught: ten lifts are recorded through the gamepad's topic. Then the arm trains alone, with no hyperparameters given.
console: from the stop key to the robot's stop, 100 times.
"""

import os
import pty
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks.common import COMMAND, RESULTS, ROOT, SEEDS, choose, evaluate, namespace, query, save, successes, train
from ros_offpolicy import read_transitions

SIMULATOR = ["python", "-m", "ros_offpolicy.ros.arm_simulator", "--speed", "6"]
LIFT_TRANSITIONS = 3000


def reach(seed):
    folder = RESULTS / f"arm_reach_{namespace()}"
    summary = train(folder, {"config": "arm_reach", "seed": seed})
    scores = {"success": evaluate(folder, 100)["success_rate"], "deployed": deployed(folder)}
    return {"transitions": summary["transitions"], "seconds": summary["wall_seconds"], **scores}


def deployed(folder, episodes=100):
    """Judged from outside: a new target, and the tool's distance from it 2.5 s later."""
    from geometry_msgs.msg import Point, PoseStamped
    from std_srvs.srv import Trigger

    from ros_offpolicy.ros.control.remote import Remote
    from ros_offpolicy.ros.qos import LATCHED, NEWEST

    space = namespace()
    words = [f"policy:={folder}", "config:=arm_reach", f"namespace:={space}", f"topic_namespace:=/{space}"]
    node = subprocess.Popen([os.environ.get("ACTING_PYTHON", sys.executable), "-m", "ros_offpolicy", "deploy", *words])
    remote, poses, targets, successes = Remote(space), [], [], 0
    remote.node.create_subscription(
        PoseStamped, f"/{space}/cartesian_motion_controller/current_pose", poses.append, NEWEST
    )
    remote.node.create_subscription(Point, f"/{space}/target", targets.append, LATCHED)
    try:
        assert remote.wait(lambda: len(poses) > 200, 60)
        for _ in range(episodes):
            assert remote.wait(remote.call(f"/{remote.namespace}/reset", Trigger, Trigger.Request()).done)
            del poses[:]
            assert remote.wait(lambda: len(poses) >= 50)
            tool, target = ([point.x, point.y, point.z] for point in (poses[-1].pose.position, targets[-1]))
            successes += bool(np.linalg.norm(np.subtract(tool, target)) < 0.03)
    finally:
        node.terminate()
        node.wait()
        remote.close()
    return successes / episodes


def lift(seed, module="benchmarks.scripted_operator"):
    folder = RESULTS / f"arm_lift_{namespace()}"
    robots = {
        "arm": {"env_kwargs": {"simulator": [*SIMULATOR[:2], module, *SIMULATOR[3:]]}},
        "judge": {"role": "evaluator"},
    }
    settings = {
        "config": "arm_lift",
        "seed": seed,
        "env_kwargs.simulator": SIMULATOR,
        "robots": robots,
        "real_time": False,
    }
    settings |= {
        "evaluation": {"episodes": 20, "interval": 500},
        "target_return": 1,
        "total_transitions": LIFT_TRANSITIONS,
    }
    summary, data = train(folder, settings), read_transitions(folder, "arm")
    evaluations = query(folder, "SELECT transitions, mean_return FROM evaluations")
    return {
        "folder": folder.name,
        "transitions": summary["transitions"],
        "evaluations": evaluations,
        "successes_in_training": int(data["success"].sum()),
        "intervention_by_quarter": [round(float(part.mean()), 2) for part in np.array_split(data["override"], 4)],
        "success": evaluate(folder / "best.onnx", 100, "robot:=judge")["success_rate"]
        if any(e[1] for e in evaluations)
        else 0,
    }


def alone(seed):
    return lift(seed, SIMULATOR[2])


def taught(seed):
    shown, folder = (RESULTS / f"arm_{name}_{namespace()}" for name in ("shown", "taught"))
    settings = {"config": "arm_lift", "seed": seed, "hyperparameters": {}, "real_time": False}
    operator = ["env", "DEMONSTRATE=1", sys.executable, "-m", "benchmarks.scripted_operator", *SIMULATOR[3:]]
    recording = {"env_kwargs.simulator": operator, "role": "demonstrator", "total_episodes": 10}
    train(shown, settings | recording | {"updates_per_transition": 0})
    settings |= {"env_kwargs.simulator": SIMULATOR, "demonstrations.runs": str(shown), "updates_per_transition": 1}
    train(folder, settings | {"total_transitions": LIFT_TRANSITIONS})
    final = evaluate(folder, 50)
    lifts = query(shown, "SELECT sum(success), avg(steps) FROM episodes WHERE success IS NOT NULL")[0]
    return successes(folder) | {"shown": lifts, "final": (final["success_rate"], final["mean_steps"])}


def console():
    from benchmarks.stop_rig import Rig, until

    keyboard, terminal = pty.openpty()
    delays = []
    with tempfile.TemporaryDirectory() as folder, Rig(folder, "velocity") as rig:
        line = [*COMMAND, "console", f"namespace:={rig.robot.namespace}"]
        desk = subprocess.Popen(line, stdin=terminal, stdout=subprocess.DEVNULL)
        rig.recover()
        time.sleep(5)
        for pause in np.random.default_rng(0).uniform(0.1, 0.4, 100):
            time.sleep(pause)
            began = time.monotonic()
            os.write(keyboard, b" ")
            assert until(lambda: not rig.robot.moving(), 5)
            delays.append(1e3 * (next(at for at, moving in rig.robot.log if at > began and not moving) - began))
            time.sleep(0.1)
            rig.recover()
        os.write(keyboard, b"q")
        desk.wait()
    return {"ms_50_99_100": np.percentile(delays, [50, 99, 100]).round(1).tolist()}


if __name__ == "__main__":
    os.chdir(ROOT)
    CASES = {case.__name__: case for case in (reach, lift, alone, taught, console)}
    for name in choose(CASES):
        save(f"arm_{name}", CASES[name]() if name == "console" else [CASES[name](seed) for seed in SEEDS])
