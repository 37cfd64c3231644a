"""What goes into replay: the demonstrations, the robots' transitions, and a person's edits to either."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.log import log
from ros_offpolicy.core.options import DEMONSTRATIONS
from ros_offpolicy.core.outcomes import MARKABLE, Episode
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Arrays, Spaces, is_image
from ros_offpolicy.core.transition import OVERRIDE
from ros_offpolicy.core.view import View
from ros_offpolicy.data.demonstrations import count_demonstrations, demonstrated_spaces, located, read_demonstrations
from ros_offpolicy.data.episodes import Changes, Ledger
from ros_offpolicy.data.journal import Arrival
from ros_offpolicy.data.speeds import Speeds, inherited_speed
from ros_offpolicy.learner.replay.batches import Batches
from ros_offpolicy.learner.replay.buffer import OVERRIDES, buffer_size, replay_bytes
from ros_offpolicy.learner.replay.inputs import ReplayInputs
from ros_offpolicy.learner.replay.normalizer import Normalizer
from ros_offpolicy.learner.replay.stored_frames import StoredFrames

_SLOTS_AT_ONCE = 1024


class Adder:
    """It keeps the normaliser's statistics and each robot's share of a batch in step with what replay holds."""

    def __init__(
        self, settings: Settings, view: View, held: View, stored: StoredFrames, batches: Batches, normalizer: Normalizer
    ) -> None:
        """`held` is the `view` as replay holds it, which may be with an id in place of each image."""
        self._settings, self._robot, self._held, self._stored = settings, view.spaces, held, stored
        self._by_id = held is not view
        self._replay, self._batch_size, self._normalizer = batches.replay, batches.size, normalizer
        self.shown = Ledger()
        self.played = Ledger(limit=1000 if settings.base_policy else MARKABLE + 1)
        self.normalized_until = -1
        """The id of the last transition that the normaliser has seen."""
        self._inputs = ReplayInputs(held)
        self._recorded: dict[str, Spaces] = {}
        """Of each run of demonstrations."""
        self._speeds = Speeds(view.spaces.positions)
        self._has_speeds = bool(view.spaces.positions or view.spaces.interface)  # an older run names no positions
        self.apply_shares()

    def add_demonstrations(self, normalize: bool) -> None:
        for run, folder in located(self._settings).items():
            self._recorded[run] = demonstrated_spaces(run, folder, self._robot)
            inputs = self._inputs_of(run)
            for stored in read_demonstrations(run, folder):
                for arrival in self._as_held(stored, inputs):
                    self._add(self.shown, arrival, np.full(len(arrival.ids), normalize))
                    if self._has_speeds:
                        self._speeds.add(arrival)
            self._replay.finish_episodes()
            log.info(f"loaded the demonstrations of {run}; replay holds {len(self._replay)} transitions")
        if normalize and self.shown.discarded:
            self.observe_anew()

    def add(self, arrival: Arrival) -> list[Changes]:
        found = []
        for part in self._as_held(arrival, self._inputs):
            found.append(changes := self._add(self.played, part, unseen := part.ids > self.normalized_until))
            if changes.discarded and unseen.any():
                self.observe_anew()
        self.normalized_until = max(self.normalized_until, int(arrival.ids[-1]))
        if arrival.transitions.flagged(OVERRIDE).any() or self._settings.hyperparameters.replay_buffer_class:
            self.apply_shares()
        return found

    def replace(self, episodes: list[Arrival]) -> list[Episode]:
        """Each holds all the records of one episode, which replace what was added of it. Nothing else changes."""
        keys: list[Any] = [
            (arrival.session, *arrival.transitions.rows[["agent", "episode"]][0].tolist()) for arrival in episodes
        ]
        self._replay.remove(keys)
        self._normalizer.forget_returns(keys)
        found = []
        for arrival, key in zip(episodes, keys, strict=True):
            shown, ledger = arrival.robot == DEMONSTRATIONS, Ledger()
            with self._replay.out_of_turn(), self._normalizer.by_episode.out_of_turn():
                for part in self._as_held(arrival, self._inputs_of(key[0][0]) if shown else ReplayInputs(self._held)):
                    changes = self._add(ledger, part, np.zeros(len(part.ids), bool))
            found.append(changes.episodes()[0])
            (self.shown if shown else self.played).replace(found[-1])
        self.observe_anew()
        self.apply_shares()
        if self._settings.demonstrations.runs and not self.shown.finished():
            log.warning("all demonstrations are discarded, so the run goes on without them")
        return found

    def demonstrated_change(self) -> np.ndarray | None:
        """Each number's change in a tick, at the full speed of the demonstrations that are not discarded."""
        if not self._has_speeds:
            return None
        change = self._speeds.full_speed(without=self.shown.discarded)
        return inherited_speed(self._settings) if change is None else change

    def observe_anew(self) -> None:
        self._normalizer.observe_anew(self._observations())

    def apply_shares(self) -> None:
        settings, shares = self._settings, self._replay.shares
        self._shares = settings.replay_shares()
        self._shown_share = settings.demonstrations.replay_share
        if not settings.demonstrations.runs:
            # Overrides come unplanned: they must not squeeze out other robots, nor fill batches with a few samples.
            held = sum(shares.sizes[i] for name, i in shares.names.items() if name.endswith(OVERRIDES))
            free = 1 - sum(group.replay_share or 0 for group in settings.robots.values())
            self._shown_share *= (free if free > 1e-9 else 1) * min(1.0, held / self._batch_size)
        shares.share(self._share_of)

    def _inputs_of(self, run: str) -> ReplayInputs:
        """For a run of demonstrations."""
        return ReplayInputs(self._held, without_base=self._recorded[run].base != self._robot.base)

    def _as_held(self, arrival: Arrival, inputs: ReplayInputs) -> Iterator[Arrival]:
        """Frames are decoded only for a replay of pixels."""
        if self._by_id:
            return inputs(self._stored.numbered(arrival))
        if any(map(is_image, self._robot.inputs.values())):
            run = arrival.session[0] if isinstance(arrival.session, tuple) else ""
            arrival = self._stored.decoded(arrival, self._recorded.get(run, self._robot))
        return inputs(arrival)

    def _add(self, episodes: Ledger, arrival: Arrival, unseen: np.ndarray) -> Changes:
        changes = episodes.follow(arrival)
        if discarded := [episode.key for episode in changes.discarded]:
            self._replay.remove(discarded)
            self._normalizer.forget_returns(discarded)
        steps = arrival.transitions.select(changes.counted)
        self._replay.add(arrival.robot, arrival.session, steps)
        if self._share_of(arrival.robot)[1] != 0:
            self._normalizer.update(arrival.session, steps, unseen[changes.counted])
        for episode, step, row in changes.amended:
            reward = arrival.transitions.discounted_rewards(self._replay.gamma)[row]
            self._replay.terminate(episode.key, step, reward, bool(episode.success))
        return changes

    def _observations(self) -> Iterator[Arrays]:
        """Those in replay that batches may hold."""
        replay = self._replay
        for name, queue in replay.shares.names.items():
            slots = replay.shares.slots(queue) if self._share_of(name)[1] != 0 else np.zeros(0, int)
            for start in range(0, len(slots), _SLOTS_AT_ONCE):
                yield replay.frames.take(replay.frame[slots[start : start + _SLOTS_AT_ONCE]])

    def _share_of(self, queue: str) -> tuple[str, float | None]:
        robot = queue.removesuffix(OVERRIDES)
        group, share = self._shares.get(robot, ("", None))
        if robot == DEMONSTRATIONS or (queue != robot and share != 0):
            return DEMONSTRATIONS, self._shown_share
        return group, share


def capacity_for(settings: Settings, spaces: Spaces) -> int:
    """Enough for the demonstrations to stay, in at most half of it."""
    given, wanted = settings.hyperparameters, 2 * count_demonstrations(settings)
    if (size := buffer_size(given, spaces)) < min(
        given.buffer_size, settings.total_transitions
    ) and settings.updates_per_transition:
        log.warning(f"replay holds the latest {size} transitions, since more of these images do not fit in memory")
    if wanted <= size:
        return size
    try:
        replay_bytes(spaces, wanted, given.frame_stack or 1)
    except SettingsError:
        log.warning("demonstrations.runs do not fit in memory; only their latest will stay, in half of buffer_size")
        return size
    log.info(f"replay has room for {wanted} transitions, so that the demonstrations take at most half")
    return wanted
