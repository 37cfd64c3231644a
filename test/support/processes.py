"""Running the real commands."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import uuid
from collections import Counter
from pathlib import Path

from benchmarks import common
from ros_offpolicy import read_transitions

from support.patience import wait_until

COUNTER, ENDLESS = "support.tasks:Counter", 10**9
SMALL = {"hyperparameters.policy_kwargs.net_arch": [16], "hyperparameters.batch_size": 32, "threads": 1}


class Job:
    def __init__(self, command, folder):
        self._log = folder / f"{uuid.uuid4().hex[:8]}.log"
        with self._log.open("w") as log:
            self.popen = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)

    @property
    def output(self):
        return self._log.read_text()

    def wait_until(self, condition):
        """Fails at once if the job ends first."""

        def check():
            ended, value = self.popen.poll() is not None, condition()
            assert value or not ended, self.output
            return value

        return wait_until(check, what=lambda: self.output)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.output)

    def finish(self, status=0, tracebacks=False):
        wait_until(lambda: self.popen.poll() is not None, what=lambda: self.output)
        assert self.popen.returncode == status, self.output
        assert tracebacks or "Traceback" not in self.output
        wait_until(lambda: not self.processes(), 30, lambda: f"orphans: {self.processes()}")
        return self.output

    def processes(self):
        """The command line of each live process of this job, by id."""
        found = {}
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                state, _, group = (path / "stat").read_text().rpartition(")")[2].split()[:3]
                if int(group) == self.popen.pid and state != "Z":
                    found[int(path.name)] = (path / "cmdline").read_text().replace("\0", " ")
        return found

    def node(self, word):
        def found():
            return [pid for pid, line in self.processes().items() if word in line and "nodes" in line]

        return self.wait_until(found)[0]

    def signal_all(self, number):
        """As a terminal does."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)


class Fleet:
    """Jobs that share a namespace and a run's folder. None outlives the test."""

    def __init__(self, folder):
        self.folder, self.run_dir, self.namespace, self.jobs = folder, folder / "my run", f"t{uuid.uuid4().hex[:8]}", []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for job in self.jobs:
            job.signal_all(signal.SIGKILL)
            job.popen.wait()

    def spawn(self, *command):
        self.jobs.append(Job([str(word) for word in command], self.folder))
        return self.jobs[-1]

    def words(self, **settings):
        return common.words({"namespace": self.namespace, **settings})

    def start(self, command, *words, **settings):
        if command in ("train", "learner"):
            settings = {"run_dir": self.run_dir, **({} if "config" in settings else SMALL), **settings}
        words = [*words, *([] if command in ("report", "export", "serve", "init") else self.words(**settings))]
        return self.spawn(sys.executable, "-m", "ros_offpolicy", command, *words)

    def do(self, command, *words, status=0, **settings):
        return self.start(command, *words, **settings).finish(status)

    def status(self):
        output = self.do("status", "--json")
        return json.loads(output[output.index("{") :])

    def summary(self):
        return json.loads((self.run_dir / "summary.json").read_text())

    def query(self, sql, *values):
        return common.query(self.run_dir, sql, *values)

    def stored(self, robot="%"):
        return common.stored(self.run_dir, robot)

    def wait_for_more(self, count, robot="%"):
        goal = self.stored(robot) + count

        def outputs():
            return "\n".join(job.output for job in self.jobs)

        wait_until(
            lambda: self.stored(robot) >= goal or all(job.popen.poll() is not None for job in self.jobs), what=outputs
        )
        assert self.stored(robot) >= goal, outputs()


def stored_steps(fleet):
    """How often each step of each Counter process is in the journal."""
    return Counter((int(pid), int(step)) for step, pid in read_transitions(fleet.run_dir)["next_observation"])


def finished_steps(fleet):
    return {int(path.stem): path.stat().st_size for path in fleet.folder.glob("*.steps")}
