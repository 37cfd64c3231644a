"""Prints docs/settings.md from the models. Run it with `make docs`."""

import json

from ros_offpolicy.core import hyperparameters, settings, zoo
from ros_offpolicy.core.algorithms import ALGORITHMS, APPRENTICE, accepting
from ros_offpolicy.core.options import Units
from ros_offpolicy.task import options, scorer
from ros_offpolicy.task.act import options as motion
from ros_offpolicy.task.observe import reader

INTRODUCTION = """# Settings

<!-- Written by `make docs` from the settings model. -->

Settings come from one YAML file, `config:=FILE`, or from a shipped one by name, `config:=pendulum`. Any of them can be
overridden as `key:=value`, where the value is YAML and a dotted key reaches inside: `hyperparameters.gamma:=0.98`.
Only `env` is required. Relative paths and `module:name` start from the current folder.

Scalar settings are also ROS parameters under their dotted names, so `ros2 param get`, `-p` and `--params-file` work.
Those marked Live can be set while the node runs."""
SECTIONS = [
    ("Top level", settings.Settings, ()),
    ("`robots.NAME`", settings.Group, settings.RobotOptions.model_fields),
    ("`evaluation`", settings.Evaluation, ()),
    ("`demonstrations`", settings.Demonstrations, ()),
    ("`base_policy`", settings.BasePolicy, ()),
    ("`base_policy.units`", Units, ()),
    ("`encoder`", settings.EncoderSpec, ()),
    ("`hyperparameters`", hyperparameters.Hyperparameters, ()),
    ("The zoo's keys in `hyperparameters`", zoo.Zoo, ()),
    ("`hyperparameters.normalize`", hyperparameters.Normalize, ()),
    ("`hyperparameters.replay_buffer_kwargs`", hyperparameters.Hindsight, ()),
    ("`env_kwargs` of `ros_offpolicy/Topics-v0`", options.TaskOptions, ()),
    ("An entry of `observations`", reader.ObservationSpec, ()),
    ("An entry of `action`", motion.ActionSpec, ()),
    ("Its `limits`", motion.Limits, ()),
    ("`reward`, `terminated` and `success`", scorer.SignalSpec, ()),
    ("An entry of `signals`", scorer.MessageSpec, ()),
    ("`reset`", motion.ResetSpec, ()),
    ("`teleop`", motion.TeleopSpec, ()),
]
NOTES = {
    settings.Group: f"A group can also set its own `{'`, `'.join(settings.RobotOptions.model_fields)}`.",
    hyperparameters.Hyperparameters: "With no default here, SB3's holds, or [XQC's](algorithms.md#xqc), "
    "or [the apprentice's](demonstrations.md#the-apprentice).",
    options.TaskOptions: "Keys up to `simulator` serve any `RosEnv`.",
}


def row(name, field):
    default = "" if field.default_factory or field.default in (None, "") else field.default
    default = (
        "required" if field.is_required() else f"`{json.dumps(1 if name == 'robots' else default)}`" * (default != "")
    )
    only = accepting(name) if field.json_schema_extra else ALGORITHMS
    others = [algorithm for algorithm in ALGORITHMS if algorithm not in only]
    scope = f" Not for {others[0]}." if len(others) == 1 else f" For {', '.join(only)}." * bool(others)
    return f"| `{name}` | {default} | {field.description}{scope} |"


print(INTRODUCTION)
print("\n## Algorithms\n\n| `algorithm` | Is | Actions | Updates a transition | Tuned update |\n|---|---|---|---|---|")
for name, kind in ALGORITHMS.items():
    actions, no_dict = (
        "discrete" if kind.discrete else "continuous",
        "; takes no Dict" * (not kind.dict_observations)
        + "; takes no raw images" * (not kind.images and name != APPRENTICE),
    )
    print(f"| `{name}` | {kind.about}{no_dict} | {actions} | {kind.ratio:g} | {'yes' if kind.tuned else 'no'} |")
for title, model, left_out in SECTIONS:
    print(f"\n## {title}\n")
    if model in NOTES:
        print(f"{NOTES[model]}\n")
    print("| Key | Default | Meaning |\n|---|---|---|")
    print("\n".join(row(name, field) for name, field in model.model_fields.items() if name not in left_out))
