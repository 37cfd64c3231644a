"""Replay, networks and optimisers: everything that an update reads or changes."""

import contextlib
import ctypes
import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.utils import polyak_update

from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.log import log
from ros_offpolicy.core.settings import DEMONSTRATIONS, Settings
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.core.transition import OVERRIDE, Transitions
from ros_offpolicy.learner.algorithms.sb3_models import build_model, load_initial_policy
from ros_offpolicy.learner.algorithms.tuned import obstacle, tune
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.replay.batches import Batches
from ros_offpolicy.learner.replay.buffer import OVERRIDES, Replay
from ros_offpolicy.learner.replay.normalizer import Normalizer
from ros_offpolicy.learner.storage.journal import Arrival, Journal

MOST_THREADS = 4
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def configure_torch(settings: Settings) -> None:
    spare = len(os.sched_getaffinity(0)) - len(settings.local_robots())
    torch.set_num_threads(settings.threads or max(1, min(MOST_THREADS, spare)))
    torch.set_flush_denormal(True)  # Adam's averages for dead units decay into them, and they are slow
    torch.distributions.Distribution.set_default_validate_args(False)
    # Otherwise glibc returns each update's temporaries to the kernel, and the next update faults them in again.
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, 128 << 20)
    mallopt(_M_MMAP_THRESHOLD, 32 << 20)


class Training:
    def __init__(self, settings: Settings, spaces: Spaces, checkpoint: dict[str, Any] | None = None) -> None:
        given = settings.hyperparameters
        self.settings, self.spaces = settings, spaces
        self.replay = Replay(
            spaces, given.buffer_size, given.gamma, given.prioritized_replay, bool(given.replay_buffer_class)
        )
        self.model = model = build_model(settings, spaces)
        self.normalizer = Normalizer(spaces, given.normalize, given.gamma).to(model.device)
        self.updates = 0
        self._normalized_until = -1
        self._target_clock: float | None = None
        if checkpoint:
            self._restore(checkpoint)
        elif settings.initial_policy:
            load_initial_policy(model, settings.initial_policy)
        self._fresh = checkpoint is None
        self.batches = model.replay_buffer = Batches(
            self.replay, self.normalizer, given, model.device, settings.seed + self.updates
        )
        torch.manual_seed(settings.seed + self.updates)
        self._obstacle = obstacle(settings, model)
        self.tuned = None if self._obstacle else tune(settings, model)
        self.apply_shares()

    def describe(self) -> str:
        how = f"the general update, because {self._obstacle}" if self._obstacle else "the tuned update for plain MLPs"
        if self.tuned and self.tuned.rounds:
            how += ", its widest products in bfloat16"
        return f"{self.settings.algorithm} on {self.model.device}, with {how}"

    def apply_shares(self) -> None:
        settings, queues = self.settings, self.replay.shares
        self._shares = settings.replay_shares()
        self._shown_share = settings.demonstrations.replay_share
        if not settings.demonstrations.runs:
            # Overrides come unplanned: they must not squeeze out other robots, nor fill batches with a few samples.
            held = sum(queues.sizes[i] for name, i in queues.names.items() if name.endswith(OVERRIDES))
            free = 1 - sum(group.replay_share or 0 for group in settings.robots.values())
            self._shown_share *= (free if free > 1e-9 else 1) * min(1.0, held / self.model.batch_size)
        queues.share(self._share_of)

    def load_demonstrations(self) -> None:
        for run in self.settings.demonstrations.runs:
            with contextlib.closing(Journal(Path(run).expanduser() / "journal.db")) as journal:
                spaces = journal.spaces()
                if reason := self.spaces.mismatch(spaces, "this run", run) if spaces else f"{run} holds no transitions":
                    raise SettingsError(f"demonstrations.runs: {reason}")
                for arrival in journal.read():
                    self._add(DEMONSTRATIONS, (run, arrival.session), arrival.transitions, np.array(self._fresh))
            log.info(f"loaded the demonstrations of {run}; replay holds {len(self.replay)} transitions")

    def absorb(self, arrival: Arrival) -> None:
        self._add(arrival.robot, arrival.session, arrival.transitions, arrival.ids > self._normalized_until)
        self._normalized_until = max(self._normalized_until, int(arrival.ids[-1]))
        if arrival.transitions.flagged(OVERRIDE).any():
            self.apply_shares()

    def update(self, count: int, pacing: Pacing) -> None:
        """Do `count` critic updates, and what SB3's collection loop would do between them."""
        model, given = self.model, self.settings.hyperparameters
        train = self.tuned.train if self.tuned else model.train
        # SAC and TQC count their target interval within one call, and DQN updates its target outside `train`.
        interval = 1 if self.spaces.discrete else given.target_update_interval or 1
        singly, tau = self.spaces.discrete or interval > 1, model.tau
        if interval > 1:
            model.target_update_interval = 1
        for steps in [1] * count if singly else [count]:
            model._current_progress_remaining = max(0.0, 1 - pacing.learned_from() / pacing.total)
            if self.spaces.discrete:
                self._follow_dqn_target(pacing.learned_from())
            model.tau = tau if self.updates % interval == 0 else 0.0
            train(steps, model.batch_size)
            model.tau = tau
            self.updates = pacing.updates = self.updates + steps

    def require_finite(self) -> None:
        if not all(torch.isfinite(tensor.sum()) for tensor in self._tensors()):
            raise Failure(
                f"the networks' weights are no longer finite after {self.updates} updates, and were neither published "
                "nor saved. Lower hyperparameters.learning_rate, or scale the rewards and observations"
            )

    def state(self) -> dict[str, Any]:
        if self.tuned:
            self.tuned.share_optimizer_steps()
        log_alpha = getattr(self.model, "log_ent_coef", None)
        return {
            "updates": self.updates,
            "parameters": self.model.get_parameters(),
            "log_ent_coef": None if log_alpha is None else log_alpha.detach(),
            "normalizer": self.normalizer.state_dict(),
            "normalized_until": self._normalized_until,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.model.set_parameters(state["parameters"])
        if state["log_ent_coef"] is not None:
            self.model.log_ent_coef.data.copy_(state["log_ent_coef"])
        self.normalizer.load_state_dict(state["normalizer"])
        self.updates = self.model._n_updates = state["updates"]
        self._normalized_until = state["normalized_until"]

    def _tensors(self) -> list[torch.Tensor]:
        log_alpha = getattr(self.model, "log_ent_coef", None)
        tensors = [*self.model.policy.state_dict().values(), *self.normalizer.buffers()]
        return tensors if log_alpha is None else [*tensors, log_alpha.detach()]

    def _add(self, robot: str, session: Hashable, transitions: Transitions, unseen: np.ndarray) -> None:
        self.replay.add(robot, session, transitions)
        if unseen.any() and self._share_of(robot)[1] != 0:
            self.normalizer.update(session, transitions.select(unseen))

    def _share_of(self, queue: str) -> tuple[str, float | None]:
        robot = queue.removesuffix(OVERRIDES)
        group, share = self._shares.get(robot, ("", None))
        if robot == DEMONSTRATIONS or (queue != robot and share != 0):
            return DEMONSTRATIONS, self._shown_share
        return group, share

    def _follow_dqn_target(self, transitions: float) -> None:
        """SB3 counts the interval in transitions, and collects `train_freq` of them between bursts of updates."""
        model, rollout = self.model, self.settings.hyperparameters.steps_per_rollout("dqn") or 1
        clock = transitions // rollout * rollout // model.target_update_interval
        if self._target_clock is not None and clock > self._target_clock:
            tau = 1 - (1 - model.tau) ** (clock - self._target_clock)
            polyak_update(model.q_net.parameters(), model.q_net_target.parameters(), tau)
            polyak_update(model.batch_norm_stats, model.batch_norm_stats_target, 1.0)
        self._target_clock = clock
