"""A policy file holds a copy of each `encoder` that it was trained with, so another computer needs no other file."""

import base64
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.loading import policy_file
from ros_offpolicy.core.policy import Policy
from ros_offpolicy.core.settings import Settings


def as_metadata(settings: Settings) -> dict[str, str]:
    """Those that this host has. A remote robot's may be elsewhere."""
    paths = {key: Path(block["file"]).expanduser() for key, block in _keyed(settings.model_copy(deep=True))}
    return {key: base64.b64encode(path.read_bytes()).decode() for key, path in paths.items() if path.is_file()}


@contextlib.contextmanager
def from_the_policy(settings: Settings) -> Iterator[Settings]:
    """The settings, with the copies in their `policy` in place of the encoders that this host lacks."""
    if not settings.policy:
        yield settings
        return
    own = settings.model_copy(deep=True)
    missing = [(key, block) for key, block in _keyed(own) if not Path(block["file"]).expanduser().exists()]
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(SettingsError):  # the encoder then says that it is missing
            held = Policy.load(policy_file(settings.policy)).metadata if missing else {}
            for key, block in missing:
                if key in held:
                    Path(folder, key).write_bytes(base64.b64decode(held[key]))
                    block["file"] = str(Path(folder, key))
        yield own


def _keyed(settings: Settings) -> list[tuple[str, dict[str, str]]]:
    """Each block with its key in the metadata. Files are numbered, since two may have one name."""
    blocks = list(_blocks(settings))
    files = list(dict.fromkeys(block["file"] for block in blocks))
    return [(f"encoder {files.index(block['file'])}", block) for block in blocks]


def _blocks(settings: Settings) -> Iterator[dict[str, str]]:
    """Each has a `file`, and is a part of the settings."""
    if settings.encoder:
        yield vars(settings.encoder)
    for options in (settings, *settings.robots.values()):
        entries = options.env_kwargs.get("observations")
        for entry in entries if isinstance(entries, list) else ():
            if isinstance(entry, dict) and isinstance(entry.get("encoder"), str):
                entry["encoder"] = {"file": entry["encoder"]}
            if isinstance(entry, dict) and isinstance(entry.get("encoder"), dict) and "file" in entry["encoder"]:
                yield entry["encoder"]
