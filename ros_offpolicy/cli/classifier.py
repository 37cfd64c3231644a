"""`ros-offpolicy classifier`."""

import argparse
from pathlib import Path

from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.files import write_atomically
from ros_offpolicy.core.imports import loading_without_gc, require
from ros_offpolicy.learner.classifier.labels import marked_episodes


def main(arguments: argparse.Namespace) -> None:
    if not arguments.words or arguments.overrides:
        raise SettingsError("give the folders of one or more runs, and no settings")
    require("learner")
    spaces, keys, episodes = marked_episodes(list(dict.fromkeys(arguments.words)), arguments.keys)
    with loading_without_gc():
        from ros_offpolicy.learner.classifier.fitting import fit

    successes = sum(bool(episode.success.any()) for episode in episodes)
    print(f"learning from {successes} successes and {len(episodes) - successes} failures", flush=True)
    result = fit(spaces, keys, episodes)
    write_atomically(output := Path(arguments.output).expanduser(), result.model)
    print(f"on episodes that it had not seen, with a threshold of about {result.threshold:.2f}:")
    for what, names, count in (
        ("false successes", result.false_successes, len(episodes)),
        ("misses", result.misses, successes),
    ):
        print(f"  {what}: {len(names)} of {count}" + f" ({', '.join(names[:10])})" * bool(names))
    if len(episodes) - successes < 5:
        print("it has seen few failures, so it may take one for a success; mark those that it does, and train it again")
    print(f"wrote {output}; use it with success.classifier:={output}")
