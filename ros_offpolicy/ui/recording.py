"""One episode as the player shows it: all that was recorded, with the steps that an edit left out."""

import re

import numpy as np

from ros_offpolicy.core import transition as t
from ros_offpolicy.core.spaces import FRAMES, Spaces, as_rgb, is_image
from ros_offpolicy.data.names import action_names, observation_names
from ros_offpolicy.ui.cameras import data_url
from ros_offpolicy.ui.runs import StoredRun

_MOST_NUMBERS = 128
"""A part with more numbers, such as an encoder's features or a whole lidar scan, makes no readable plot."""
_UNITS = {
    r"accel": "",
    r"\.pos$": "rad or m",
    r"\.vel$": "rad/s or m/s",
    r"\.effort$": "N·m or N",
    r"\blinear\.[xyz]$": "m/s",
    r"\bangular\.[xyz]$": "rad/s",
    r"\bforce\.[xyz]$": "N",
    r"\btorque\.[xyz]$": "N·m",
    r"\b(position|translation)\.[xyz]$": "m",
    r"\.yaw$": "rad",
}


class Recording:
    def __init__(self, run: StoredRun, number: int) -> None:
        self.run, self.number = run, number
        with run.using() as episodes:
            self.spaces = episodes.spaces()
            (self.entry,) = episodes.entries([number])
            self.rows = episodes.rows(number, images=False, whole=True).rows
            edited = episodes.rows(number, images=False).rows[: len(self.rows)]  # it may be growing
        self.kept = len(edited)
        self.rows[: self.kept] = edited
        self.steps: list[int] = self.rows["step"].tolist()
        self.by_person = self.rows["flags"] & t.OVERRIDE > 0
        self.cameras = [key for key, space in self.spaces.recorded.items() if is_image(space)]
        self.policy = run.seeing_policy() if self.cameras else None

    def plots(self) -> dict[tuple[str, str], dict[str, np.ndarray]]:
        """The series of each title and unit. An observation is the one that the step led to."""
        plots: dict[tuple[str, str], dict[str, np.ndarray]] = {}
        parts = [
            ("Observations", observation_names(self.spaces, key), self.rows["next_observation"][key])
            for key, space in self.spaces.inputs.items()
            if key not in self.cameras and np.prod(space.shape) <= _MOST_NUMBERS
        ]
        for title, names, values in (*parts, ("Actions", action_names(self.spaces), self.rows["action"])):
            for name, column in zip(names, values.reshape(len(values), -1).T, strict=True):
                plots.setdefault((title, _unit(name, self.spaces)), {})[name] = column
        return plots

    def pictures(self, place: int) -> dict[str, str]:
        """Each camera's frame after that step, with the points that the run's policy looks at, as a data URL."""
        with self.run.using() as episodes:
            seen = episodes.step(self.number, self.steps[place])["next_observation"] if self.cameras else {}
        points = self.policy.keypoints(seen if self.spaces.keyed else seen["observation"]) if self.policy else {}
        return {
            key: data_url(as_rgb(seen[key], self.spaces.recorded[key]), points.get(key, ())) for key in self.cameras
        }

    def describe(self, place: int) -> str:
        row = self.rows[place]
        control = "a person" if self.by_person[place] else {"person": "nobody"}.get(self.entry["control"], "")
        words = [f"Step {row['step']} of {self.steps[-1]}", f"reward {row['reward']:.4g}"]
        words += [f"{seconds:.1f} s"] if (seconds := self.rows["seconds"][: place + 1].sum()) >= 0.05 else []
        words += [f"in control: {control or self.entry['control']}"]
        words += ["interrupted"] * bool(row["flags"] & t.INTERRUPTED) + ["left out"] * (place >= self.kept)
        return " · ".join(words)


def camera_name(key: str) -> str:
    return key.removesuffix(FRAMES)


def _unit(name: str, spaces: Spaces) -> str:
    """By the conventions of ROS messages. Empty where the name does not show it."""
    places = [
        re.match(r"(?:[^:=]*=)?([^:]*):.*\b(?:pose|position)$", str(label))
        for label in spaces.interface.get("observations", ())
    ]
    if any(found and name in (f"{found[1]}.{axis}" for axis in "xyz") for found in places):
        return "m"
    return next((unit for pattern, unit in _UNITS.items() if re.search(pattern, name)), "")
