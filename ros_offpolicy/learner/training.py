"""The algorithm with its replay: pretraining, updates, and what a checkpoint holds."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ros_offpolicy.core import scene
from ros_offpolicy.core.algorithms import kind_of, learns_to_see
from ros_offpolicy.core.errors import Failure, SettingsError
from ros_offpolicy.core.options import DEMONSTRATIONS
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.core.transition import BASE_CHUNK
from ros_offpolicy.core.view import View
from ros_offpolicy.data.catalog import Episodes
from ros_offpolicy.data.demonstrations import located
from ros_offpolicy.data.journal import Arrival
from ros_offpolicy.data.scenes import with_latest
from ros_offpolicy.learner.acting import Acting
from ros_offpolicy.learner.algorithms import BuiltIn
from ros_offpolicy.learner.algorithms.building import choose_device, on_best_device, working_gpu
from ros_offpolicy.learner.algorithms.imitation import Imitation
from ros_offpolicy.learner.algorithms.sb3 import SB3Adapter
from ros_offpolicy.learner.algorithms.xqc import XQC
from ros_offpolicy.learner.interface import Imitating, Progress
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.replay.adder import Adder, capacity_for
from ros_offpolicy.learner.replay.batches import Batches
from ros_offpolicy.learner.replay.buffer import Replay, replay_bytes
from ros_offpolicy.learner.replay.examples import Examples
from ros_offpolicy.learner.replay.goal_reward import goal_reward
from ros_offpolicy.learner.replay.hindsight import Relabeller
from ros_offpolicy.learner.replay.normalizer import Normalizer
from ros_offpolicy.learner.replay.stored_frames import StoredFrames
from ros_offpolicy.learner.threads import flush_denormals
from ros_offpolicy.learner.vision.features import EncodedFrames
from ros_offpolicy.learner.vision.training import Vision

_PRETRAINING_TURN = 32


class Training:
    def __init__(self, settings: Settings, spaces: Spaces, checkpoint: dict[str, Any] | None = None) -> None:
        given = settings.hyperparameters
        self.settings, self.view = settings, View.of(settings, spaces)
        held = self.view.by_id if learns_to_see(settings, spaces) else self.view
        capacity = capacity_for(settings, held.seen)
        replay_bytes(held.seen, capacity, self.view.frame_stack)
        self.vision = None if held is self.view else _vision(settings, self.view)
        self.spaces = spaces = self.vision.spaces if self.vision else self.view.seen
        self._fresh, self._has_base_chunks = checkpoint is None, False
        self._build(base_chunks=bool(checkpoint and _chooses_chunks(checkpoint)))
        normalize = None if self._imitates else given.normalize  # `prepare` fits its own scales, which must stay so
        self.normalizer = Normalizer(spaces, normalize, given.gamma, self._kind.value_bound).to(self.device)
        self.updates = self.pretrained = 0
        self.demonstrated_change: np.ndarray | None = None
        self.scenes = ""
        """These two are for the policy's metadata."""
        self.metrics: dict[str, float] = {}
        self.examples: Examples | None = None
        self._imitation: Imitation | None = None
        if checkpoint:
            self._restore(checkpoint)
        self._begin_replay(held, capacity)
        self.adder.normalized_until = checkpoint["normalized_until"] if checkpoint else -1
        torch.manual_seed(settings.seed + self.updates)

    @property
    def tuned(self) -> Any:
        return self.algorithm.tuned if isinstance(self.algorithm, BuiltIn) else None

    def acting(self) -> Acting:
        return Acting(self.algorithm.actor, self.normalizer, self.view, self.vision.encoder if self.vision else None)

    def describe(self) -> str:
        how = f", {self.algorithm.describe()}" if isinstance(self.algorithm, BuiltIn) else ""
        untested = "; no release has been tested on a GPU, so set device:=cpu if it fails" * (self.device.type != "cpu")
        return f"{self.settings.algorithm} on {self.device}{how}{untested}"

    def load_demonstrations(self) -> None:
        self.adder.add_demonstrations(normalize=self._fresh)
        self.demonstrated_change = self.adder.demonstrated_change()
        for folder in located(self.settings).values():
            self.remember_scenes(folder)
        if (self.settings.pretrain_updates or self._imitates) and not self.settings.base_policy:
            if self._fresh and not len(self.replay):
                raise SettingsError("demonstrations.runs hold no transition to learn from, or all are discarded")
            if self._fresh and self.settings.pretrain_updates and not self.batches.ready():
                raise SettingsError("pretrain_updates needs a demonstrations.replay_share above 0")
            self._prepare()

    def remember_scenes(self, folder: str) -> None:
        """Add what the cameras saw in that run's latest episodes, if that is new."""
        if self.settings.demonstrations.runs:
            self.scenes = scene.dump(with_latest(scene.parse(self.scenes), Episodes(folder)))

    def prepare_with_base(self, warm_up: int) -> bool:
        """Once the base policy's first `warm_up` transitions are in, they are examples. Returns true at that moment."""
        waiting = self.settings.base_policy and not self.examples
        if due := bool(waiting and self.adder.played.transitions >= warm_up and self.batches.ready()):
            self._prepare()
        return due

    def is_pretrained(self) -> bool:
        return bool(self.updates) or self.pretrained >= self.settings.pretrain_updates

    def pretrain(self) -> bool:
        """Do some of `pretrain_updates`, if any are left. A run that has begun its other updates gets no more."""
        if self.is_pretrained() or not self.examples:
            return False
        flush_denormals()
        if self.vision and self._encoder_comes_first():
            self.metrics |= self.vision.pretrain(self.settings.pretrain_updates)
            if not self._encoder_comes_first():
                self._prepare_algorithm("new")
            return True
        left, count = self.settings.pretrain_updates - self.pretrained, 1
        remaining = left / self.settings.pretrain_updates
        cloning = not self.settings.initial_run()  # or it would undo what that run has learned
        if self._imitates and cloning:
            if isinstance(self.algorithm, BuiltIn):  # the refiner gains nothing from making its batches together
                count = min(_PRETRAINING_TURN, math.ceil(self.settings.pretrain_updates / 100), left)
            self.metrics |= self._imitates.pretrain(count, remaining)
        else:
            # Its own clock, since DQN copies its targets by transitions.
            self._step(1, Progress(self.pretrained, self.pretrained / (self.settings.updates_per_transition or 1), 1.0))
            if self._imitation and cloning:
                self._imitation.clone(remaining)
        self.pretrained += count
        return True

    def absorb(self, arrival: Arrival) -> None:
        self._has_base_chunks |= bool(self.settings.base_policy and arrival.transitions.flagged(BASE_CHUNK).any())
        for changes in self.adder.add(arrival):
            if self.examples:
                self.examples.follow(changes)

    def correct(self, episodes: list[Arrival]) -> None:
        """Each holds all the records of one episode, which a person has edited."""
        for arrival, episode in zip(episodes, self.adder.replace(episodes), strict=True):
            if self.examples:
                self.examples.replace(episode, taught=arrival.robot == DEMONSTRATIONS)
        if self.vision and self.examples:
            self.vision.gather()
        self.demonstrated_change = self.adder.demonstrated_change()

    def update(self, count: int, pacing: Pacing) -> None:
        # One at a time for discrete actions, where targets are copied at certain counts of transitions.
        for steps in [1] * count if self.spaces.discrete else [count]:
            transitions = pacing.learned_from()
            self._step(
                steps, Progress(self.pretrained + self.updates, transitions, max(0.0, 1 - transitions / pacing.total))
            )
            self.updates = pacing.updates = self.updates + steps

    def take_networks(self, state: dict[str, Any]) -> None:
        """From another run's checkpoint. One of the two may have a fixed entropy coefficient."""
        if _chooses_chunks(state):
            self._build(base_chunks=True)
        ours, theirs = self.algorithm.state_dict(), _parameters(state)
        self.algorithm.load_state_dict({name: theirs.get(name, value) for name, value in ours.items()})
        if self.vision:
            self.vision.load_state_dict(state["vision"])
        self.normalizer.inherited = self.normalizer.inherited | state["normalizer"]
        self.normalizer.load_state_dict(self.normalizer.inherited)

    def require_finite(self) -> None:
        """The optimisers' state too: once that is infinite, the weights stay finite but never change again."""
        tensors = _tensors(
            [self.algorithm.state_dict(), list(self.normalizer.buffers()), self.vision and self.vision.state_dict()]
        )
        if not all(torch.isfinite(tensor.sum()) for tensor in tensors):
            raise Failure(
                f"the networks' weights or their optimisers' state are no longer finite after {self.updates} updates, "
                "and were neither published nor saved. Look for a huge reward or observation in the journal, scale "
                "them, or lower hyperparameters.learning_rate"
            )

    def state(self) -> dict[str, Any]:
        parameters = dict(self.algorithm.state_dict())
        return {
            "updates": self.updates,
            "pretrained": self.pretrained,
            "log_ent_coef": parameters.pop("log_ent_coef", None),
            "parameters": parameters,
            "normalizer": self.normalizer.state_dict(),
            "inherited": self.normalizer.inherited,
            "normalized_until": self.adder.normalized_until,
            "vision": self.vision and self.vision.state_dict(),
            "scenes": self.scenes,
        }

    def _build(self, base_chunks: bool) -> None:
        self.algorithm, self.device = on_best_device(self.settings, self.spaces, self._fresh, base_chunks)
        self.sb3 = self.algorithm if isinstance(self.algorithm, SB3Adapter) else None
        self._kind = kind_of("xqc" if isinstance(self.algorithm, XQC) else self.settings.algorithm)
        self._imitates = self.algorithm if isinstance(self.algorithm, Imitating) else None

    def _restore(self, state: dict[str, Any]) -> None:
        self.algorithm.load_state_dict(_parameters(state))
        self.normalizer.load_state_dict(self.normalizer.inherited | state["normalizer"])
        # An older checkpoint does not keep what it inherited apart.
        self.normalizer.inherited |= state.get("inherited", state["normalizer"] if self.settings.initial_run() else {})
        self.updates = state["updates"]
        self.pretrained, self.scenes = state.get("pretrained", 0), state.get("scenes", "")
        if self.vision:
            self.vision.load_state_dict(state["vision"])

    def _begin_replay(self, held: View, capacity: int) -> None:
        settings, given = self.settings, self.settings.hyperparameters
        seed = settings.seed + self.updates
        stored = StoredFrames(settings, self.view.spaces)
        frames = EncodedFrames(held.seen, 2 * capacity + 2, self.vision.encoder, stored) if self.vision else None
        goals, hindsight = bool(given.replay_buffer_class), given.replay_buffer_kwargs
        stack, detects_success = self.view.frame_stack, settings.detects_success()
        self.replay = Replay(
            held.seen, capacity, given.gamma, given.prioritized_replay, goals, stack, frames, detects_success
        )
        size = self.sb3.model.batch_size if self.sb3 else given.batch_size or self._kind.batch_size
        reward = goal_reward(settings, self.spaces) if hindsight else None
        relabeller = Relabeller(hindsight, reward, self.replay) if hindsight and reward else None
        self.batches = Batches(self.replay, self.normalizer, given, size, self.device, seed, relabeller)
        self.adder = Adder(settings, self.view, held, stored, self.batches, self.normalizer)

    def _prepare(self) -> None:
        self.examples = Examples(self.replay, self.adder.shown.finished(), self.adder.played.finished())
        if not self._imitates:
            self._imitation = Imitation(self.algorithm.actor, self.batches, self.examples)
            return
        resumed = self.updates or self.pretrained or not (self._fresh or self.settings.base_policy)
        start = "resumed" if resumed else "taken over" if self.settings.initial_policy else "new"
        # Only its answers show that a base gives chunks. A bound on each step's correction rules them out.
        if start == "new" and self._has_base_chunks and not self.view.max_correction:
            self._build(base_chunks=True)
        if self.vision:
            self.vision.prepare(self.replay, self.examples, self.batches.random, start)
        if not self._encoder_comes_first():
            self._prepare_algorithm(start)

    def _prepare_algorithm(self, start: Any) -> None:
        assert self._imitates
        self._imitates.prepare(self.batches, self.examples, start)

    def _encoder_comes_first(self) -> bool:
        """The algorithm fits its scales to the features, so those must mean something by then."""
        new = (self._fresh or not self.is_pretrained()) and not self.settings.initial_policy
        return bool(self.vision and new and self.vision.pretraining_left(self.settings.pretrain_updates) > 0)

    def _step(self, count: int, progress: Progress) -> None:
        with self._imitation.joining(self.tuned) if self._imitation else contextlib.nullcontext():
            self.metrics |= self.algorithm.update(self.batches, count, progress) or {}
        if self.vision and self.examples:
            self.metrics |= self.vision.update(progress.updates, count)
        if self._imitation:
            self.metrics["imitation_loss"] = self._imitation.latest_loss
        if self.examples:
            self.metrics["imitation_need"] = self.examples.need


def _vision(settings: Settings, view: View) -> Vision:
    """The apprentice is faster on a CPU, but its encoder is not."""
    auto = settings.device == "auto"
    device = choose_device("cpu" if auto else settings.device)
    torch.manual_seed(settings.seed)
    return Vision(view.seen, device, (auto and working_gpu()) or device)


def _chooses_chunks(state: dict[str, Any]) -> bool:
    """Whether a checkpoint is of an apprentice that has its base policy's chunk among its candidates."""
    actor = state["parameters"].get("actor")
    return isinstance(actor, dict) and "gate" in actor


def _parameters(state: dict[str, Any]) -> dict[str, Any]:
    return state["parameters"] | ({} if state["log_ent_coef"] is None else {"log_ent_coef": state["log_ent_coef"]})


def _tensors(state: Any) -> Iterator[torch.Tensor]:
    if isinstance(state, torch.Tensor):
        yield state
    elif isinstance(state, dict | list | tuple):
        for part in state.values() if isinstance(state, dict) else state:
            yield from _tensors(part)
