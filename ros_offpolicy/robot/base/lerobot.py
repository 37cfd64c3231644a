"""A base policy that is a LeRobot checkpoint. LeRobot itself runs it, so that must be installed."""

import hashlib
import mmap
from pathlib import Path
from typing import Any

import numpy as np

from ros_offpolicy.core.errors import SettingsError, blame
from ros_offpolicy.robot.base import LEROBOT, Description
from ros_offpolicy.robot.base.inputs import as_stated

try:
    import torch
    from lerobot.configs.policies import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors
except ImportError as error:
    raise SettingsError(
        f"a LeRobot checkpoint needs LeRobot ({error}); run `ros-offpolicy serve FOLDER` where that is installed"
    ) from error


class LeRobotPolicy:
    def __init__(self, folder: Path) -> None:
        try:
            self._config = config = PreTrainedConfig.from_pretrained(folder)  # which falls back to a device that exists
            config.pretrained_backbone_weights = None  # the checkpoint has them, so nothing need be downloaded
            self._policy = get_policy_class(config.type).from_pretrained(folder, config=config)
            self._before, self._after = make_pre_post_processors(
                config, str(folder), preprocessor_overrides={"device_processor": {"device": config.device}}
            )
        except Exception as error:  # LeRobot's share no narrower base
            raise SettingsError(f"LeRobot cannot load {folder}: {blame(error)}") from error
        with (folder / "model.safetensors").open("rb") as file:
            digest = hashlib.sha256(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).hexdigest()[:12]
        features = {name: own for name, own in config.input_features.items() if "empty_camera" not in name}
        self._takes = {name: [1, *feature.shape] for name, feature in features.items()}
        self.description = Description(label=f"{LEROBOT}@{digest}", takes=self._takes)

    def open(self, agent: int) -> None:
        """Each call stands alone, so all agents share the model."""

    @torch.inference_mode()
    def __call__(self, agent: int, observation: dict[str, Any], first: bool) -> np.ndarray:
        batch: dict[str, Any] = {"task": observation.get("prompt", observation.get("task", ""))}
        for name, shape in self._takes.items():
            values = as_stated(np.asarray(observation[name]), shape)
            is_image = values.dtype.kind in "ui" and values.ndim == 4
            batch[name] = torch.tensor(values, dtype=torch.float32) / (255 if is_image else 1)
        batch = self._before(batch)
        if getattr(self._config, "temporal_ensemble_coeff", None) is not None:
            actions = self._policy.predict_action_chunk(batch)[0].split(1)  # the joins of chunks stand in for it
        else:
            # Only `select_action` works for every kind of policy. Its first call fills a queue, which the rest empty.
            self._policy.reset()
            steps = getattr(self._config, "n_action_steps", 1)
            actions = [self._policy.select_action(dict(batch)) for _ in range(steps)]
        return torch.cat([self._after(action) for action in actions]).float().cpu().numpy()
