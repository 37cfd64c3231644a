"""A Minari dataset, through Minari."""

from collections.abc import Collection, Iterator
from pathlib import Path

import gymnasium
import numpy as np
from minari.dataset.minari_storage import MinariStorage

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.nested import flat_space, part
from ros_offpolicy.data.datasets import Column, Episode
from ros_offpolicy.data.importing.files import reading

_STORED = {"action": "actions", "reward": "rewards", "terminated": "terminations", "truncated": "truncations"}
_SUCCESS = ("is_success", "success", "succeed")
_OURS = ("override", "duration")


class Minari:
    def __init__(self, file: Path) -> None:
        self._folder = folder = file.parent
        with reading(file):
            stated = MinariStorage.read_raw_metadata(folder) if file.suffix == ".json" else {}
            if not {"observation_space", "action_space"} <= set(stated):
                # Minari would import the module that the dataset names, to make its environment.
                raise SettingsError(
                    f"{file} does not state its spaces; save the dataset again with Minari 0.5 or later"
                )
            self._storage = MinariStorage.read(folder)
            self.episodes = self._storage.total_episodes
        space = flat_space(self._storage.observation_space)
        self._keyed = isinstance(space, gymnasium.spaces.Dict)
        spaces = space.spaces if isinstance(space, gymnasium.spaces.Dict) else {"observation": space}
        if (action := self._storage.action_space).shape is None:
            raise SettingsError(f"{file}: its actions are {action}, but only a Box or a Discrete can be imported")
        self.exported = stated.get("ros_offpolicy")
        ours = {role: f"infos.{role}" for role in _OURS if self.exported}
        self.roles = {role: f"episode.{name}" for role, name in (_STORED | {"success": "infos"} | ours).items()}
        self.columns = {name: Column(inner.shape) for name, inner in spaces.items() if inner.shape is not None}
        self.columns |= {name: Column(action.shape if role == "action" else ()) for role, name in self.roles.items()}
        self.rate: float | None = None

    def read(self, numbers: Collection[str], frames: Collection[str]) -> Iterator[Episode]:
        for number in range(self.episodes):
            file = next(self._folder.glob(f"{number}/part-*"), self._folder / "main_data.hdf5")
            with reading(file):
                (episode,) = self._storage.get_episodes([number])
                count, infos = len(episode["rewards"]), episode["infos"] or {}
                arrays = {self.roles[role]: episode[name] for role, name in _STORED.items()}
                marks = [np.ravel(infos[key])[-count:] for key in _SUCCESS if key in infos]  # the first may be reset's
                arrays[self.roles["success"]] = next((m for m in marks if len(m) == count), np.full(count, np.nan))
                arrays |= {self.roles[role]: infos[role][1:] for role in _OURS if self.exported}
                for name in {*numbers, *frames} - arrays.keys():
                    arrays[name] = part(episode["observations"], name) if self._keyed else episode["observations"]
                found = {name: np.asarray(arrays[name], float) for name in numbers}
                for name, values in arrays.items():
                    if len(values) - count not in ((0,) if name in self.roles.values() else (0, 1)):
                        raise ValueError(f"episode {number} has {count} rewards, but {len(values)} rows of {name}")
            yield Episode(f"{file}, episode {number}", found, {name: iter(arrays[name]) for name in frames})
