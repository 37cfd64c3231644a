"""`ros-offpolicy encoder`: fetch a pretrained ResNet, and write it as an encoder."""

import argparse
import json
import re
from pathlib import Path

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.files import write_atomically
from ros_offpolicy.core.imports import require

DEFAULT = "timm/resnet18.a1_in1k"


def main(arguments: argparse.Namespace) -> None:
    if len(arguments.words) > 1 or arguments.overrides:
        raise SettingsError("give at most one model: its name on Hugging Face, or a folder with its files")
    require("encoders")
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    from ros_offpolicy.core.resnet import resnet_encoder

    model, output = "".join(arguments.words) or DEFAULT, Path(arguments.output).expanduser()

    def file(name: str) -> Path:
        folder = Path(model).expanduser()
        return folder / name if folder.is_dir() else Path(hf_hub_download(model, name))

    try:
        config = json.loads(file("config.json").read_bytes())
        if not re.fullmatch(r"resnet(18|34|50|101|152)", str(config.get("architecture"))):
            raise ValueError(f"it is not one of timm's plain ResNets, such as {DEFAULT}")
        stated = config["pretrained_cfg"]
        encoder = resnet_encoder(load_file(file("model.safetensors")), stated["mean"], stated["std"], arguments.stages)
    except Exception as error:  # the hub's and the format's errors share no narrower base
        raise SettingsError(f"cannot make an encoder from {model}: {' '.join(str(error).split())}") from error
    write_atomically(output, encoder)
    print(f"wrote {output}; keep it, since a policy that is trained with it works with no other")
