"""A dataset's episodes as a robot's steps, with their times and endings made sense of."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.core.truth import truth
from ros_offpolicy.data.datasets import ROLES, Dataset, Episode, grippers
from ros_offpolicy.data.datasets.actions import Actions
from ros_offpolicy.data.datasets.columns import Columns
from ros_offpolicy.data.datasets.observations import Observations
from ros_offpolicy.data.datasets.thinning import thinned
from ros_offpolicy.data.datasets.units import Units
from ros_offpolicy.data.importing.job import Job
from ros_offpolicy.data.importing.scoring import SIGNALS, Scoring, bare_step, computable, functions_of
from ros_offpolicy.data.importing.steps import Steps
from ros_offpolicy.data.importing.target import Target
from ros_offpolicy.task.act.channels import Channel
from ros_offpolicy.task.options import RosOptions

_NO_RESULT = "the dataset lacks the observation after an episode's last action"
_JITTER = 0.02
"""Of a tick. Timestamps are stored as float32."""


class Options(NamedTuple):
    """What the user has said about the dataset."""

    columns: Mapping[str, list[str]]
    scales: Mapping[str, list[float]]
    offsets: Mapping[str, list[float]]
    actions: str | None
    trust_units: bool
    calibration: str | None = None
    degrees: bool = False


def _for_our_export(dataset: Dataset, target: Target, options: Options) -> Options:
    """Nothing need be guessed about a dataset that was exported from a run with these spaces."""
    if not dataset.exported or target.spaces.mismatch(Spaces.parse(dataset.exported["spaces"]), "", ""):
        return options
    columns = {}
    for key, name in (dict(dataset.exported["columns"]) | {"action": dataset.roles["action"]}).items():
        if column := dataset.columns.get(name):
            columns[key] = [
                name if column.encoded or len(column.shape) > 1 else f"{name}:0-{math.prod(column.shape) - 1}"
            ]
    steps = "steps" if target.task and any(entry.steps for entry in target.task.actuator.entries) else None
    return options._replace(columns=columns | dict(options.columns), actions=options.actions or steps, trust_units=True)


class Conversion:
    def __init__(self, dataset: Dataset, job: Job, options: Options) -> None:
        self._target = target = Target(job.settings)
        options = _for_our_export(dataset, target, options)
        self._dataset, self._job, self._options = dataset, job, options
        self._observations = Observations(target, options.trust_units, bool(dataset.exported))
        self._actions = Actions(target, job, options.actions, options.trust_units)
        self.columns = Columns(dataset, options.columns, self._observations.parts | {"action": self._actions.parts})
        self._units = Units(dataset, self.columns.numbers, options.scales, options.offsets)
        if options.calibration:
            self._units.calibrate(options.calibration, options.degrees, job)
        elif options.degrees:
            raise SettingsError("--degrees is for --calibration; for other arms, use --scale COLUMN=deg")
        self._coded = self._coded_grippers()
        self._rate = target.spaces.interface.get("rate") or dataset.rate or 1.0
        self._scoring: Scoring | None = None
        self._guesses = bool(target.task and getattr(target.task.spec.success, "classifier", None))
        self._found: Counter[str] = Counter()
        self._paid_for_success = False

    def run(self) -> None:
        job, measured, listed = self._job, self._observations.measured, self._dataset.episodes
        self._paid_for_success = self._rewards_are_successes()
        if self._paid_for_success and job.successful:
            job.successful = False
            job.notes.add("--successful was left aside, since the rewards say which episodes succeeded")
        self._actions.survey((values["action"], measured(values, episode.place)) for episode, values in self._read(()))
        steps, done = Steps(self._target, job), 0
        for done, (episode, values) in enumerate(self._read(set(self.columns.frames.values())), 1):
            if len(values["action"]):
                self._episode(episode, values, steps)
            self._found.update(episode.doubts)
            job.show(done / max(1, listed))
        steps.flush()
        job.doubts |= {*self.columns.assumed, *(f"{count} episodes {what}" for what, count in self._found.items())}
        if done != listed:
            job.doubts.add(f"{done} episodes are in its files, of the {listed} that it lists")
        if self._dataset.rate and "rate" not in self._target.spaces.interface:
            job.notes.add(f"the dataset has {self._rate:g} steps a second; this environment states no rate")

    def _rewards_are_successes(self) -> bool:
        """As in HIL-SERL's recordings: no column says success, and the only reward is 1 at some episodes' ends."""
        if "success" in self.columns.values or "reward" not in self.columns.values or self._dataset.exported:
            return False
        rewards = [values["reward"][: len(values["action"]), 0] for _, values in self._read(())]
        if found := any(map(np.any, rewards)) and all(
            np.isin(r, (0, 1)).all() and (np.diff(r) >= 0).all() and not r[:-1][:1].any() for r in rewards
        ):
            self._job.notes.add("an episode counts as a success if its last reward is 1, since nothing else is paid")
        return found

    def _read(self, frames: Collection[str]) -> Iterator[tuple[Episode, dict[str, np.ndarray]]]:
        for episode in self._dataset.read(self.columns.numbers, frames):
            codes = self.columns.take(episode)["action"] if self._coded else np.zeros(0)
            values = self.columns.take(self._units(episode))
            for i, channel in self._coded.items():
                values["action"][:, i] = grippers.decoded(codes[:, i], channel)
            yield episode, values

    def _coded_grippers(self) -> dict[int, Channel]:
        """By their places in the dataset's action."""
        named = self.columns.values["action"]
        channels = self._actions.channels()
        candidates = [i for i, own in channels.items() if own.kind == "gripper" or "grip" in named[i].name.lower()]
        episodes = () if self._dataset.exported else self._dataset.read(self.columns.numbers, ())
        if found := grippers.coded((self.columns.take(episode)["action"] for episode in episodes), candidates):
            self._job.doubts.add(
                "took the gripper's 0, 1 and 2 for close, stay and open; "
                "it closes at `low`, unless its --scale is negative"
            )
        flipped = {i: own._replace(low=own.high, high=own.low) for i, own in channels.items()}
        return {i: (flipped if self._units.reverses(*named[i][:2]) else channels)[i] for i in found}

    def _episode(self, episode: Episode, values: dict[str, np.ndarray], steps: Steps) -> None:
        pictures = self.columns.pictures(episode)
        if (ratio := self._rows_in_a_tick(episode)) > 1:
            episode, values, pictures = thinned(episode, values, pictures, ratio, self._actions.merged)
            self._job.notes.add(
                f"the dataset was thinned from {ratio * self._rate:.3g} to {self._rate:g} steps a second"
            )
        observe, count = self._observations.observe, len(values["action"])
        durations, gaps = self._durations(episode, count)
        measured = self._observations.measured(values, episode.place)
        actions, previous = self._actions(values["action"], measured, episode.place)
        signals, running = self._signals(episode, values, count), False
        durations = signals.get("duration", durations)
        rows = self._observations.rows(values, pictures, previous, episode.place)
        pairs: Iterator[Any] = itertools.pairwise(itertools.chain(rows, [_NO_RESULT]))
        for i, (before, after) in enumerate(itertools.islice(pairs, count)):
            given = {role: column[i] for role, column in signals.items()}
            if after is _NO_RESULT and not (self._scoring and self._scoring.functions):
                # Nothing is learned from the observation after a terminal step.
                after = before if given["terminated"] or self._job.successful else after
            if reason := next((row for row in (before, after, gaps[i]) if isinstance(row, str)), None):
                self._job.skipped[f"{reason}, although they were rewarded" if given.get("reward") else reason] += 1
                steps.cut("at a time-out" if reason is _NO_RESULT else "at a gap", whole=reason is _NO_RESULT)
                running = False
                continue
            if not running:
                steps.begin(observation := observe(before))
            step, running = bare_step(observation, observation := observe(after), actions[i], durations[i]), True
            self._scoring = self._scoring or self._choose_scoring(step)
            reward, terminated, success = self._scoring(step, given)
            ends = terminated, given["truncated"]
            steps.add(
                actions[i],
                observation,
                reward,
                ends,
                is_success=success,
                duration=durations[i],
                override=given.get("override"),
                by_classifier="success" in self._scoring.functions and self._guesses,
            )
            if any(ends):
                self._job.skipped["they follow the end of their episode"] += count - i - 1
                break
        steps.cut("in success" if self._job.successful else "at a time-out")

    def _rows_in_a_tick(self, episode: Episode) -> float:
        seconds, stated = np.diff(episode.seconds if episode.seconds is not None else []), self._dataset.rate
        measured = 1 / float(np.median(seconds)) if len(seconds) else stated
        if not (stated and measured) or any(
            math.isclose(self._rate, rate, rel_tol=0.01) for rate in (stated, measured)
        ):
            return 1.0
        if stated < self._rate or not self._target.task:
            raise SettingsError(
                f"the dataset has {stated:g} steps a second, but the settings have a rate of {self._rate:g}; "
                f"its actions would mean something else. Set env_kwargs.rate:={stated:g}"
            )
        return stated / self._rate

    def _durations(self, episode: Episode, count: int) -> tuple[list[float], list[str | None]]:
        """Each step's ticks, and for one at which a live robot would have stopped, the reason."""
        seconds = np.diff(episode.seconds) if episode.seconds is not None else np.zeros(0)
        usual = float(np.median(seconds)) if len(seconds) else 1 / self._rate
        ticks = np.append(seconds * self._rate, np.ones(count))[:count]
        ticks = np.where((abs(ticks - ticks.round()) < _JITTER) & (ticks > 0.5), ticks.round(), ticks)
        longest = max((self._target.task.spec if self._target.task else RosOptions()).sensor_timeout, 2.5 * usual)
        gap = "the next row comes more than sensor_timeout later"
        return ticks.tolist(), [gap if duration > max(1, longest * self._rate) else None for duration in ticks]

    def _signals(self, episode: Episode, values: dict[str, np.ndarray], count: int) -> dict[str, list[Any]]:
        signals: dict[str, list[Any]] = {"terminated": [False] * count, "truncated": [False] * count}
        for role in values.keys() & ROLES[1:]:
            numbers, what = values[role][:count, 0].tolist(), f"{episode.place}: {self.columns.describe(role)}"
            if role == "reward" and not np.isfinite(numbers).all():
                raise SettingsError(f"{what} is not finite in row {np.isfinite(numbers).argmin()}")
            unjudged = role == "success" and np.isnan(numbers).all()
            signals[role] = (
                numbers if role in ("reward", "duration") else [None if unjudged else truth(n, what) for n in numbers]
            )
        if self._paid_for_success:
            signals["success"] = [reward == 1 for reward in signals["reward"]]
        terminated, truncated, limit = signals["terminated"], signals["truncated"], self._target.limit
        succeeded = signals.get("success", [False])[-1]
        last_few = len(list(itertools.takewhile(bool, reversed(terminated))))  # some datasets mark several
        terminated[count - last_few : -1] = [False] * max(0, last_few - 1)
        if succeeded and not any(terminated + truncated):
            self._found["mark no ending but a success, and count as terminated"] += 1
            terminated[-1] = True
        elif not any(terminated + truncated):
            self._found[f"mark no ending, and count as {'successes' if self._job.successful else 'timed out'}"] += 1
        elif self._dataset.exported:
            pass  # its marks are a robot's own
        elif terminated[-1] and count == limit and not (truncated[-1] or succeeded):
            self._found[f"are marked terminal at the limit of {limit} steps, and count as timed out"] += 1
            terminated[-1], truncated[-1] = False, True
        elif terminated[-1] and not (limit or truncated[-1] or succeeded):
            self._found["are marked terminal; if some only timed out, set env_kwargs.max_episode_steps"] += 1
        if limit and count > limit:
            self._found[f"are longer than max_episode_steps, {limit}, and are kept whole"] += 1
        return signals

    def _choose_scoring(self, step: Any) -> Scoring:
        """The settings' functions, as in a live run; and the dataset's values where those need messages."""
        task, recorded = self._target.task, {"terminated", *self.columns.values} & set(SIGNALS)
        recorded |= {"success"} if self._paid_for_success else set()
        wanted = functions_of(task) if task else {}
        functions = computable({key: name for key, name in wanted.items() if key not in self._options.columns}, step)
        if task and "success" in functions and not (task.spec.reward or "reward" in self._options.columns):
            recorded.discard("reward")
        self._job.notes |= {
            f"{signal} is computed by {getattr(name, 'file', name)}" for signal, name in functions.items()
        }
        asked = {signal for signal in SIGNALS if task and getattr(task.spec, signal) not in (None, "manual")}
        for signal in asked - {*functions, *self._options.columns}:
            instead = "the dataset's stands for it" if signal in self.columns.values else "it is left out"
            self._job.doubts.add(f"`{signal}` of the settings needs messages, so {instead}")
        return Scoring(functions, recorded)
