"""A dataset's numbers in the robot's units."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from ros_offpolicy.core.calibration import per_value, to_radians
from ros_offpolicy.core.errors import SettingsError, suggest
from ros_offpolicy.data.datasets import Dataset, Episode
from ros_offpolicy.data.importing.job import Job

_SO_101 = {f"{joint}.pos" for joint in ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "gripper")}


class Units:
    """`used` are the columns that are imported."""

    def __init__(
        self,
        dataset: Dataset,
        used: Collection[str],
        scales: Mapping[str, list[float]],
        offsets: Mapping[str, list[float]],
    ) -> None:
        self._dataset, self._used, self._scales, self._offsets = dataset, used, dict(scales), dict(offsets)
        for name, numbers in (*scales.items(), *offsets.items()):
            if name not in (known := sorted(used)):
                raise SettingsError(f"--scale and --offset take {', '.join(known)}, not '{name}'{suggest(name, known)}")
            if len(numbers) not in (1, size := math.prod(dataset.columns[name].shape)):
                raise SettingsError(f"--scale and --offset take one number for {name}, or {size}")
        for name, numbers in scales.items():
            if numbers == [math.radians(1)] and set(dataset.columns[name].names) >= _SO_101:
                raise SettingsError(
                    f"{name} is an SO-100's or SO-101's, whose gripper LeRobot never records in degrees, and whose "
                    "other joints may run from -100 to 100. In place of `deg`, give --calibration FILE; LeRobot keeps "
                    "those under ~/.cache/huggingface/lerobot/calibration/robots"
                )

    def calibrate(self, file: str, degrees: bool, job: Job) -> None:
        motors, columns = to_radians(file, degrees), self._dataset.columns
        positions = {f"{motor}.pos" for motor in motors}
        if not (found := [name for name in self._used if positions & set(columns[name].names)]):
            raise SettingsError(f"--calibration: no column that is imported has values named {sorted(positions)}")
        if both := set(found) & {*self._scales, *self._offsets}:
            raise SettingsError(f"--calibration converts {min(both)}, so leave its --scale and --offset out")
        if not degrees and self._largest(found, positions) > 100.5:
            motors = to_radians(file, degrees=True)
            job.notes.add("the joints are in degrees, since some lie beyond 100")
        elif not degrees:
            job.doubts.add("assumed that the joints run from -100 to 100; if they are in degrees, add --degrees")
        for name in found:
            self._scales[name], self._offsets[name] = per_value(motors, columns[name].names).tolist()

    def reverses(self, column: str, place: int) -> bool:
        scales = self._scales.get(column, [1])
        return scales[place % len(scales)] < 0

    def __call__(self, episode: Episode) -> Episode:
        for name in {*self._scales, *self._offsets}:
            rows = episode.numbers[name].reshape(len(episode.numbers[name]), -1)
            episode.numbers[name] = rows * self._scales.get(name, 1) + self._offsets.get(name, 0)
        return episode

    def _largest(self, columns: list[str], positions: set[str]) -> float:
        """Of what was measured. A leader may command more."""
        names = {name: self._dataset.columns[name].names for name in columns if name != "action" or len(columns) == 1}
        return max(
            (
                np.nanmax(np.abs(episode.numbers[name][:, np.isin(own, list(positions))]), initial=0)
                for episode in self._dataset.read(list(names), ())
                for name, own in names.items()
            ),
            default=0.0,
        )
