"""Playing a policy's chunks of actions, one step at a time."""

from collections import defaultdict, deque
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from ros_offpolicy.core.spaces import Arrays

if TYPE_CHECKING:
    from ros_offpolicy.core.policy import Policy


class ActionQueue:
    """The rest of each agent's chunk. A policy that draws its chunks gets its noise from `seed`."""

    def __init__(self, seed: int = 0) -> None:
        self._planned: defaultdict[int, deque[np.ndarray]] = defaultdict(deque)
        self._random = np.random.default_rng(seed)

    def reset(self, seed: int | None) -> None:
        """Without a seed, the noise goes on, so that episodes are independent."""
        self._planned.clear()
        self._random = self._random if seed is None else np.random.default_rng(seed)

    def next(self, policy: "Policy", inputs: Arrays) -> np.ndarray:
        """One action for each row of `inputs`."""
        if not policy.chunked:
            return policy.run(["action"], inputs)[0]
        agents = range(len(inputs[policy.inputs[0]]))
        for agent in (agent for agent in agents if not self._planned[agent]):
            own = {key: values[agent : agent + 1] for key, values in inputs.items()}
            noise = {name: self._random.standard_normal(shape, np.float32) for name, shape in policy.noise.items()}
            self._planned[agent].extend(policy.run(["actions"], own | noise)[0][0])
        return np.array([self._planned[agent].popleft() for agent in agents])

    def keep(self, agents: Collection[int]) -> None:
        """What any other had planned is stale."""
        for agent in self._planned.keys() - set(agents):
            del self._planned[agent]
