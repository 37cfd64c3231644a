"""One import: where its transitions go, and what it tells the user at the end."""

from collections import Counter
from collections.abc import Callable

from ros_offpolicy.core.settings import Settings
from ros_offpolicy.data.importing.new_run import NewRun


class Job:
    """`successful` says that each whole episode ends in success. `show` takes the share that is done."""

    def __init__(self, settings: Settings, run: NewRun, successful: bool, show: Callable[[float], None]) -> None:
        self.settings, self.run, self.successful, self.show = settings, run, successful, show
        self.endings: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        """Steps, by the reason."""
        self.doubts: set[str] = set()
        """What else was left out or assumed."""
        self.notes: set[str] = set()
        self.rewarded = False

    def account(self) -> list[str]:
        rejected = sum(session.rejected for session in self.run.store.sessions.values())
        skipped = self.skipped + Counter({"a value is not finite": rejected})
        lines = [f"{count} episodes ended {how}" for how, count in self.endings.most_common()]
        doubts = [f"skipped {count} steps: {why}" for why, count in skipped.most_common()] + sorted(self.doubts)
        lines += doubts or ["skipped nothing"]
        if self.endings and not (self.successful or self.rewarded):
            lines.append("all rewards are 0; add --successful if each episode ends in success, or relabel them")
        return lines + sorted(self.notes)
