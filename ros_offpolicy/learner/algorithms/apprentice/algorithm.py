"""Clone the examples as a flow over chunks of actions, and improve on them with critics that also see the failures.

People do one thing in several ways, whose average is wrong, so the actor is generative. The critics learn by implicit
Q-learning (Kostrikov et al., 2021), from chunks that were played, and choose among the actor's candidates. The robots'
successes become examples, so the candidates get better in turn.

A base policy that gives chunks knows far more than its successes show, so it is not replaced. Its chunk is among the
candidates, as in IBRL (Hu et al., 2023), and at first it is the only one.
"""

import dataclasses
import math
import statistics
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ros_offpolicy.core.algorithms import ALGORITHMS
from ros_offpolicy.core.hyperparameters import Hyperparameters
from ros_offpolicy.core.view import FEATURES
from ros_offpolicy.learner.algorithms import BuiltIn, scheduled
from ros_offpolicy.learner.algorithms.apprentice import migration
from ros_offpolicy.learner.algorithms.apprentice.actor import NEVER, ChunkActor, mlp
from ros_offpolicy.learner.algorithms.apprentice.recipe import FOR_CAMERAS, Recipe
from ros_offpolicy.learner.algorithms.apprentice.trainers import Trainer, TunedTrainer
from ros_offpolicy.learner.algorithms.keypoint_motion import KeypointMotion
from ros_offpolicy.learner.algorithms.tuned import missing_operation
from ros_offpolicy.learner.interface import Progress, Sampler
from ros_offpolicy.learner.replay.batches import Batches
from ros_offpolicy.learner.replay.examples import Examples

_MOST_FITTED = 200
"""Demonstrations, for the features and the chunks."""
_WARM_UP = 0.02
"""The share of the pretraining in which the actor's rate rises."""


class Steps(NamedTuple):
    """A batch of chunks that were played."""

    before: Tensor
    pairs: Tensor
    """The features before each, and its halves."""
    after: Tensor
    rewards: Tensor
    discounts: Tensor


class Lesson(NamedTuple):
    """What the actor is to do in a batch of examples."""

    features: Tensor
    knots: Tensor
    time: Tensor
    noise: Tensor


class Apprentice(BuiltIn):
    faster_on_cpu = True
    recipe = Recipe()

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        device: torch.device,
        robot_actions: Any,
        with_base: bool = False,
        tuned_update: bool = True,
        learning_rate: float | str = 1e-3,
        tau: float = 0.02,
        policy_delay: int = 1,
        policy_kwargs: dict[str, Any] | None = None,
    ) -> None:
        """`robot_actions` is in the robot's units. `with_base` says that an observation ends with a base's action."""
        sees = FEATURES in getattr(observation_space, "spaces", {})
        recipe = dataclasses.replace(self.recipe, **FOR_CAMERAS) if sees else self.recipe
        self.recipe = recipe = _with_networks(recipe, **policy_kwargs or {})
        self._robot_actions = robot_actions
        self._rate, self._tau, self._delay = learning_rate, tau, policy_delay
        self.actor = ChunkActor(observation_space, action_space.shape[0], recipe, with_base).to(device)
        self.obstacle = "the tuned one is for the CPU" if device.type != "cpu" else missing_operation()
        self.obstacle = self.obstacle if tuned_update else "tuned_update is false"
        self.tuned = not self.obstacle
        trainer = TunedTrainer if self.tuned else Trainer
        self._flow, self._critics = trainer([self.actor.flow]), trainer(self.actor.critics)
        self._value = trainer([mlp([self.actor.features.size, *recipe.critic_widths, 1]).to(device)])

    @torch.no_grad()
    def prepare(self, batches: Batches, examples: Examples, start: Literal["new", "taken over", "resumed"]) -> None:
        """Before any update. Networks that have been trained keep their features and their chunks."""
        self._batches, self._examples = batches, examples
        self._motion = KeypointMotion(self.actor.features, batches, examples)
        # Or a robot that is paid for each step near the goal would learn to put its success off.
        batches.after_success = 2 * batches.replay.max_nonterminal_return()
        episodes = examples.demonstrations()[-_MOST_FITTED:]
        self._episode_steps = max(1, statistics.median(map(len, episodes)))
        self._patience = 1.0
        examples.own_episodes = self.recipe.own_episodes
        slots = np.concatenate(episodes)  # none, if a run is resumed after all its demonstrations were discarded
        if len(slots) and not ((1 - (shown := batches.of(slots, 1)).dones) * shown.rewards).any():
            self._value_success(self._episode_steps * float(batches.replay.durations[slots].mean()))
        if start == "taken over":  # the actor may be a pinned one
            self._flow.start_from_averages()
        elif start == "new":
            self._fit_scales(episodes)
            if self.actor.with_base and examples.base_success < self.recipe.hopeless_base and examples.has_teacher():
                self.actor.gate.fill_(NEVER)
        batches.coasting = self.recipe.coasting * (self.actor.chunks.usual > 0).cpu().numpy()
        self._lasso = self.recipe.lasso / max(1, sum(map(len, episodes))) / int(self.actor.chunks.length) ** 2

    @torch.no_grad()
    def pretrain(self, count: int, remaining: float) -> dict[str, float]:
        """Only the flow learns. The critics could tell nothing apart before they have seen it fail."""
        rate = self.recipe.pretraining_rate * min(remaining, (1.001 - remaining) / _WARM_UP)
        slots = self._examples.draw(count * self._batches.size, self._batches.random)
        for lesson in self._lessons(self._batches.random.permutation(slots), count, haste=0):
            loss = self._fit_flow(lesson, rate, max(self._tau, remaining))
        return {"imitation_loss": float(loss)}

    @torch.no_grad()
    def update(self, replay: Sampler, count: int, progress: Progress) -> dict[str, float]:
        """The batches of all updates are made at once, which saves most of the time spent in Python."""
        recipe, rate, metrics = self.recipe, scheduled(self._rate, progress.remaining), dict[str, Tensor]()
        trust = self._earn_trust(progress.transitions / self._episode_steps)
        size, random = self._batches.size, self._batches.random
        for steps in self._steps(random.permutation(self._batches.draw(count * size)), count):
            metrics |= self._fit_critics(steps, rate)
        if turns := (progress.updates + count) // self._delay - progress.updates // self._delay:
            slots = random.permutation(self._examples.draw(turns * size, random))
            lessons = self._lessons(slots, turns, trust * recipe.haste)
            for lesson, weights in zip(lessons, map(self._weights, self._steps(slots, turns)), strict=True):
                metrics["imitation_loss"] = self._fit_flow(lesson, recipe.actor_rate * rate, recipe.averaging, weights)
        return {name: float(value) for name, value in metrics.items()} | {"learning_rate": rate}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if migration.is_plain(state["actor"]):
            self.load_actor(state["actor"])
            return
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def load_actor(self, weights: dict[str, Tensor]) -> None:
        """From a checkpoint or a policy file, which leaves out what acting does not need."""
        if migration.is_plain(weights):
            migration.take_plain(self.actor, weights)
        else:
            self.actor.load_state_dict(self.actor.state_dict() | weights)
        self._flow.start_from_averages()

    def _earn_trust(self, episodes: float) -> float:
        actor, recipe = self.actor, self.recipe
        trust = min(1, episodes / max(recipe.episodes_to_trust, recipe.episodes_to_leave_base * actor.needs_base)) ** 2
        actor.untrusted[: actor.of_base + math.ceil(trust * (recipe.candidates - actor.of_base))] = 0
        if actor.needs_base:
            share = min(max(episodes / recipe.episodes_to_leave_base, 1e-9), 1 - 1e-9)
            actor.gate.clamp_(min=statistics.NormalDist().inv_cdf(share))
        return trust

    def _fit_critics(self, steps: Steps, rate: float) -> dict[str, Tensor]:
        """Q learns a chunk's rewards plus V after it, and V an upper expectile of Q. No action is ever made up."""
        size, bound = len(steps.rewards), ALGORITHMS["apprentice"].value_bound
        then = self._value.forward(steps.after).clamp(-bound, bound)
        excess = self._value.forward(steps.before) - self._critics.average(steps.pairs).amin(0)
        self._value.backward(excess * (self.recipe.expectile - (excess > 0).float()).abs() / size)
        self._value.step(rate, 0)
        errors = self._critics.forward(steps.pairs) - torch.addcmul(steps.rewards, steps.discounts, then)
        self._critics.backward(errors / size)
        self._critics.step(rate, self._tau)
        return {"critic_loss": errors.square().mean()}

    def _fit_flow(self, lesson: Lesson, rate: float, tau: float, weights: Tensor | float = 1.0) -> Tensor:
        """The loss is each error's length, and not its square, so that rare slips of a hand weigh little."""
        features, knots, time, noise = lesson
        inputs = self.actor.flow_input(features, torch.lerp(noise, knots, time[..., None]), time)
        clean, derivative = self.actor.clean(self._flow.forward(inputs)[0])
        left = (1 - time).clamp(min=self.recipe.least_time_left)
        errors = (clean - knots).flatten(1) / left
        losses = (errors.square().mean(1, keepdim=True) + 1e-3).sqrt()
        gradient = errors * derivative.flatten(1) * (weights / (losses * left * errors.numel()))
        first, size = self._flow.networks[0][0].weight, features.shape[1]
        shrinking = first[:, :size] / (first[:, :size].norm(dim=0) + 1e-8)
        self._flow.backward(gradient[None])[:, :size].add_(shrinking, alpha=self._lasso)
        for layer in self._flow.networks[0][::2] if self.recipe.weight_decay else ():
            layer.weight.mul_(1 - rate * self.recipe.weight_decay)
        self._flow.step(rate, tau)
        return losses.mean()

    def _weights(self, steps: Steps) -> Tensor:
        """Of examples, as in advantage-weighted regression, so that hesitation dies out."""
        now, then = self._value.forward(steps.before)[0], self._value.forward(steps.after)[0]
        advantages = torch.addcmul(steps.rewards - now, steps.discounts, then)
        spread, mean = torch.std_mean(advantages, correction=0)
        weights = (self.recipe.advantage_weight * (advantages - mean) / (spread + 1e-6)).clamp(-3, 1.5).exp()
        return weights / weights.mean()

    def _lessons(self, slots: np.ndarray, count: int, haste: float) -> Iterator[Lesson]:
        chunks, features, random = self.actor.chunks, self.actor.features, self._batches.random
        hastens = chunks.usual.any() and not self._batches.replay.spaces.positions
        speeds = 1 + (haste if hastens else 0) * random.random(len(slots))
        actions = self._batches.actions_from(slots, int(chunks.length), speeds)
        moved, actions = chunks.stray(actions)
        vectors = self._motion(features.numbers(self._batches.of(slots, 1).observations), moved)
        seen, knots = features.of(vectors), chunks.knots(chunks.scaled(vectors, actions))
        if not chunks.usual.any():
            seen += self.recipe.input_noise * torch.randn_like(seen)
        columns = seen, knots, torch.rand_like(seen[:, :1]), torch.randn_like(knots)
        return map(Lesson._make, zip(*(column.chunk(count) for column in columns), strict=True))

    def _steps(self, slots: np.ndarray, count: int) -> Iterator[Steps]:
        chunks, features, length = self.actor.chunks, self.actor.features, int(self.actor.chunks.length)
        batch = self._batches.of(slots, max(length, self._batches.n_steps))
        before, after = features.numbers(batch.observations), features.numbers(batch.next_observations)
        halves = chunks.halves(chunks.scaled(before, self._batches.actions_from(slots, length)))
        before, after = features.of(before), features.of(after)
        columns = (
            before,
            torch.cat([before, halves], 1),
            after,
            batch.rewards,
            (1 - batch.dones) * batch.discounts**self._patience,
        )
        return map(Steps._make, zip(*(column.chunk(count) for column in columns), strict=True))

    def _fit_scales(self, episodes: list[np.ndarray]) -> None:
        """The demonstrations tell a chunk's length, which numbers are positions, and how much each varies."""
        batches, features, chunks, recipe = self._batches, self.actor.features, self.actor.chunks, self.recipe
        shown = batches.of(slots := np.concatenate(episodes), 1)
        before, after = features.numbers(shown.observations), features.numbers(shown.next_observations)
        longest = recipe.longest_chunk / max(1.0, float(np.median(batches.replay.durations[slots])))
        longest = min(longest + 0.5, self._episode_steps / recipe.chunks_in_an_episode)
        chunks.fit_length(list(shown.actions.split(list(map(len, episodes)))), longest)
        measured = slice(features.measured)
        chunks.anchor_to_positions(before[:, measured], shown.actions, after[:, measured], self._robot_actions)
        chunks.fit(before, batches.actions_from(slots, int(chunks.length)))
        features.fit([batches.of(slots, 1).observations for slots in episodes], fine=bool(chunks.usual.any()))

    def _value_success(self, ticks: float) -> None:
        """For a task that pays only at its end, and whose demonstrations take so many ticks.

        Running out of time is how it fails, so no value follows that. And in a long one, the default gamma would have
        a robot give up a quarter of its successes to be a sixth faster, so the discounts are taken to a power below 1.
        """
        self._batches.time_limit_terminates = True
        if self._batches.replay.gamma == Hyperparameters().gamma:
            self._patience = self.recipe.patient_ticks / max(self.recipe.patient_ticks, ticks)

    def _parts(self) -> dict[str, Any]:
        return {"actor": self.actor, "flow": self._flow, "critics": self._critics, "value": self._value}


def _with_networks(recipe: Recipe, net_arch: Any = None, n_critics: Any = None, **others: Any) -> Recipe:
    if any(value is not None for value in others.values()) or n_critics not in (None, *range(1, 1001)):
        raise ValueError("its policy_kwargs are net_arch, and n_critics of 1 or more")
    if net_arch is not None:
        widths = net_arch if isinstance(net_arch, dict) else {"pi": net_arch, "qf": net_arch}
        recipe = dataclasses.replace(recipe, actor_widths=widths["pi"], critic_widths=widths["qf"])
    return dataclasses.replace(recipe, critics=n_critics or recipe.critics)
