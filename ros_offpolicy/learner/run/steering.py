"""What a person can change while the learner runs. Called on the intake thread; the learner's loop reads the flags."""

from collections.abc import Iterable
from typing import Any

from ros_offpolicy.core.loading import with_overrides
from ros_offpolicy.core.settings import Settings, flatten
from ros_offpolicy.data.folder import RunFolder
from ros_offpolicy.data.journal import Journal
from ros_offpolicy.learner.pacing import Pacing
from ros_offpolicy.learner.policies.versions import Versions


class Steering:
    def __init__(
        self, settings: Settings, folder: RunFolder, journal: Journal, pacing: Pacing, versions: Versions
    ) -> None:
        self.state = "starting"
        self.stopping = self.paused = self.checkpoint_wanted = self.shares_changed = False
        self._settings, self._folder, self._journal = settings, folder, journal
        self._pacing, self._versions = pacing, versions
        self._set_ratio(settings.updates_per_transition)

    def stop(self) -> None:
        self.stopping = True

    def pause(self) -> None:
        self.paused = True

    def resume(self) -> None:
        self.paused = False

    def checkpoint(self) -> None:
        self.checkpoint_wanted = True

    def live(self, robots: Iterable[str]) -> dict[str, Any]:
        """The settings that can change, with their values now. `robots` are all that have ever joined."""
        settings = self._settings
        shares = dict.fromkeys([*settings.groups(), *robots])
        shares |= {name: group.replay_share for name, group in settings.robots.items()}
        return {
            "updates_per_transition": settings.updates_per_transition,
            "pinned_policy": settings.pinned_policy,
            "demonstrations.replay_share": settings.demonstrations.replay_share,
            **{f"robots.{name}.replay_share": -1.0 if share is None else share for name, share in shares.items()},
        }

    def change(self, name: str, value: Any) -> None:
        """Set a live setting, which a resumed run keeps. A negative `replay_share` removes a robot's share."""
        settings = self._settings
        if name.startswith("robots.") and isinstance(value, int | float) and value < 0:
            value = None
        changed = with_overrides(settings.dump(), settings.with_strangers_remote({name: value}))
        if name == "pinned_policy":
            self._versions.pin(changed.pinned_policy)
        self._set_ratio(changed.updates_per_transition)
        for key in ("updates_per_transition", "pinned_policy", "robots", "demonstrations"):
            setattr(settings, key, getattr(changed, key))
        self.shares_changed = True
        self._folder.live_changes[name] = value
        self.store_settings()

    def store_settings(self) -> None:
        """Live changes are also noted on their own, so that resuming with the first config does not undo them."""
        now = flatten(self._settings.model_dump())
        changes = {name: value for name, value in self._folder.live_changes.items() if now.get(name) == value}
        with self._journal.transaction():
            self._journal.set("live_changes", changes)
        self._folder.write_config()

    def _set_ratio(self, ratio: float) -> None:
        if ratio != self._pacing.ratio:
            self._pacing.change_ratio(ratio)
        with self._journal.transaction():
            self._journal.set("pacing", self._pacing.terms)
            self._journal.set("pacing_changes", self._pacing.changes)
