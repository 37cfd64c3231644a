"""An earlier run's transitions, through other encoders and other functions for reward and success."""

import json
import re
from pathlib import Path

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import FRAMES, Spaces, is_image
from ros_offpolicy.data.edits import read_edited
from ros_offpolicy.data.importing.arrays import fill_observations
from ros_offpolicy.data.importing.job import Job
from ros_offpolicy.data.importing.rescoring import Rescoring
from ros_offpolicy.data.importing.target import Target
from ros_offpolicy.data.journal import Journal


def copy_run(path: Path, job: Job) -> None:
    target = Target(job.settings)
    with Journal.of_run(path) as journal:
        if not (theirs := journal.spaces()):
            raise SettingsError(f"{path} holds no transitions yet")
        if reason := _unencoded(target.spaces).mismatch(_unencoded(theirs), "these settings", str(path)):
            raise SettingsError(reason)
        for key, encoder in getattr(target.agents, "encoders", {}).items():
            filmed = any(name in theirs.recorded and is_image(theirs.recorded[name]) for name in (key, key + FRAMES))
            if not (filmed or (encoder.label in str(theirs.interface) and not encoder.keep)):
                raise SettingsError(f"{path} holds no frames for '{key}'; it was collected without keep_frames")
        target.spaces.angles.update(theirs.angles)
        rescoring = Rescoring(journal, job, target, last := journal.last_id())
        for arrival in read_edited(journal, last):
            old = arrival.transitions.rows
            rows = np.zeros(len(old), t.record_type(target.spaces))
            for name in (*(t.HEADER_TYPE.names or ()), "action"):
                rows[name] = old[name]
            rows["ended_at"] = arrival.times
            sides = ({key: old[side][key] for key in theirs.recorded} for side in ("observation", "next_observation"))
            fill_observations(rows, target, *sides)
            records = rescoring(arrival._replace(transitions=t.Transitions(rows, arrival.transitions.ticks)))
            job.run.add(arrival.robot, str(arrival.session), target.spaces, records)
            job.show(arrival.ids[-1] / last)


def _unencoded(spaces: Spaces) -> Spaces:
    """What another encoder must leave as it is. The observations' shapes show when they are copied."""
    interface = {key: value for key, value in spaces.interface.items() if key != "encoders"}
    return Spaces(spaces.action, spaces.action, json.loads(re.sub(r":encoder \w+", "", json.dumps(interface))))
