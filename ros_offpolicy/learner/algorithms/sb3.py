"""Any Stable-Baselines3 algorithm as an `Algorithm`. No other module touches SB3's private members."""

from operator import attrgetter
from typing import Any

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.utils import polyak_update

from ros_offpolicy.core.algorithms import ALGORITHMS
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.settings import Settings
from ros_offpolicy.learner.algorithms import BuiltIn
from ros_offpolicy.learner.algorithms.tuned import tune
from ros_offpolicy.learner.interface import Progress, Sampler


def count_update(model: Any) -> int:
    """For a subclass's `train`: the number of the update that begins."""
    model._n_updates += 1
    return model._n_updates


def follow_schedule(model: Any, *optimizers: torch.optim.Optimizer | None) -> None:
    model._update_learning_rate([optimizer for optimizer in optimizers if optimizer])


class _Actor(torch.nn.Module):
    """Policy files know the weights by the name `network`."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, observations: Any) -> Any:
        if not hasattr(self.network, "get_action_dist_params"):
            return self.network(observations)
        mean, log_std, sde = self.network.get_action_dist_params(observations)
        return (mean, self.network.action_dist.get_std(log_std), sde["latent_sde"]) if sde else (mean, log_std.exp())


class SB3Adapter(BuiltIn):
    """The model trains, but never collects. This does what its collection loop would do between updates."""

    def __init__(self, model: Any, settings: Settings) -> None:
        self.model, self._given = model, settings.hyperparameters
        self._dqn = isinstance(model, DQN)
        if not (self._dqn or hasattr(model, "actor")):
            raise SettingsError(
                f"{settings.algorithm} has no `actor` and is no DQN; give it the protocol of docs/extending.md"
            )
        self.actor = _Actor(model.q_net if self._dqn else model.actor)
        self._settings = settings
        self.tuned, self.obstacle = tune(settings, model)
        self._target_clock: float | None = None

    def update(self, replay: Sampler, count: int, progress: Progress) -> dict[str, float]:
        model = self.model
        model.replay_buffer, model._n_updates = replay, progress.updates
        model.num_timesteps, model._current_progress_remaining = int(progress.transitions), progress.remaining
        # SAC and TQC count their target interval within one call, and DQN updates its target outside `train`.
        interval, tau = 1 if self._dqn else self._given.target_update_interval or 1, model.tau
        if interval > 1:
            model.target_update_interval = 1
        if self._dqn:
            self._follow_dqn_target(progress.transitions)
        for done, steps in enumerate([1] * count if interval > 1 else [count], progress.updates):
            model.tau = tau if done % interval == 0 else 0.0
            if self.tuned:
                self.tuned.train(replay, steps, done, model.lr_schedule(progress.remaining))
            else:
                model.train(steps, model.batch_size)
            model.tau = tau
        return {name.removeprefix("train/"): value for name, value in model.logger.name_to_value.items()}

    def state_dict(self) -> dict[str, Any]:
        if self.tuned:
            self.tuned.share_optimizer_steps()
        return self.model.get_parameters() | {name: tensor.detach() for name, tensor in self._variables().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        variables = self._variables()
        self.model.set_parameters({key: value for key, value in state.items() if key not in variables})
        for name in variables.keys() & state.keys():
            variables[name].data.copy_(state[name])
        self.tuned, self.obstacle = tune(self._settings, self.model)  # the optimisers' tensors are new ones

    def _variables(self) -> dict[str, torch.Tensor]:
        """The learned tensors outside any network. A fixed entropy coefficient comes from the settings."""
        names = [name for name in self.model._get_torch_save_params()[1] if name != "ent_coef_tensor"]
        return {name: tensor for name in names if isinstance(tensor := attrgetter(name)(self.model), torch.Tensor)}

    def _follow_dqn_target(self, transitions: float) -> None:
        """SB3 counts the interval in transitions, and collects `train_freq` of them between bursts of updates."""
        model, rollout = self.model, self._given.steps_per_rollout(ALGORITHMS["dqn"]) or 1
        clock = transitions // rollout * rollout // model.target_update_interval
        if self._target_clock is not None and clock > self._target_clock:
            tau = 1 - (1 - model.tau) ** (clock - self._target_clock)
            polyak_update(model.q_net.parameters(), model.q_net_target.parameters(), tau)
            polyak_update(model.batch_norm_stats, model.batch_norm_stats_target, 1.0)
        self._target_clock = clock
