"""Following the edits of a run while a learner uses it. Only the episodes that they touch are read again."""

from collections.abc import Iterator
from pathlib import Path

from ros_offpolicy.data.edits import Edits
from ros_offpolicy.data.episodes import listed_by_key
from ros_offpolicy.data.journal import Arrival, Journal


class Corrections:
    def __init__(self, run_dir: Path) -> None:
        self.edits, self._folder = Edits(run_dir), run_dir

    def take(self, until: int | None = None) -> Iterator[Arrival]:
        """For each episode whose edit has changed, all its records up to that id, as they are now."""
        if not (changed := self.edits.refresh()):
            return
        with Journal.of_run(self._folder) as journal:
            for episode in filter(None, (listed_by_key(journal, key) for key in changed)):
                if (last := episode.last_row if until is None else min(episode.last_row, until)) >= episode.first_row:
                    yield self.edits.apply(journal.read_episode(episode.key, episode.first_row, last, images=False))
