"""A Minari dataset, through Minari."""

from collections.abc import Collection, Iterator
from pathlib import Path

import gymnasium
import numpy as np
from minari.dataset.minari_storage import MinariStorage

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.nested import flat_space, part
from ros_offpolicy.core.spaces import is_image
from ros_offpolicy.data.datasets import Episode

_SUCCESS = ("is_success", "success", "succeed")


class Minari:
    def __init__(self, path: Path) -> None:
        if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(path).keys():
            # Minari would import the module that the dataset names, to make its environment.
            raise SettingsError(f"{path} does not state its spaces; save it again with a current Minari")
        self._storage = MinariStorage.read(path)
        space = flat_space(self._storage.observation_space)
        self._keyed = isinstance(space, gymnasium.spaces.Dict)
        spaces = space.spaces if isinstance(space, gymnasium.spaces.Dict) else {"observation": space}
        self.columns = {name: own.shape for name, own in spaces.items() if own.shape is not None}
        self.images = {name for name in self.columns if is_image(spaces[name])}
        self.rate: float | None = None
        self.episodes = self._storage.total_episodes
        self.sources = {
            "action": "actions",
            "reward": "rewards",
            "terminated": "terminations",
            "truncated": "truncations",
        }

    def read(self, columns: Collection[str]) -> Iterator[Episode]:
        for episode in self._storage.get_episodes(range(self.episodes)):
            seen, count, infos = episode["observations"], len(episode["rewards"]), episode["infos"] or {}
            arrays = [part(seen, name) if self._keyed else seen for name in columns]
            marks = [np.ravel(infos[key])[-count:] for key in _SUCCESS if key in infos]  # the first may be reset's
            yield Episode(
                (dict(zip(columns, row, strict=True)) for row in zip(*arrays, strict=True)),
                np.asarray(episode["actions"]),
                np.asarray(episode["rewards"]),
                np.asarray(episode["terminations"], bool),
                np.asarray(episode["truncations"], bool),
                next((own.astype(bool) for own in marks if len(own) == count), None),
            )
