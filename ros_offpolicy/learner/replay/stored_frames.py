"""The frames of a run and of its demonstrations. They stay in their journals until they are needed."""

from collections import OrderedDict
from collections.abc import Hashable

import numpy as np

from ros_offpolicy.core.settings import Settings
from ros_offpolicy.core.spaces import Spaces, is_image
from ros_offpolicy.core.transition import SIDES, Transitions, record_type
from ros_offpolicy.data.demonstrations import located
from ros_offpolicy.data.journal import Arrival, Journal

_CACHE_BYTES = 512 * 2**20


class StoredFrames:
    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        self._settings, self._spaces = settings, spaces
        self._runs = [None, *settings.demonstrations.runs]
        self._folders: list[str] = []
        self._cache: OrderedDict[tuple[str, int], np.ndarray] = OrderedDict()
        self._cached_bytes = 0

    def decoded(self, arrival: Arrival, spaces: Spaces) -> Arrival:
        """With its images. `spaces` are those of its journal."""
        if arrival.transitions.rows.dtype == record_type(spaces):
            return arrival
        with Journal.of_run(self._folder(self._source(arrival.session))) as journal:
            return arrival._replace(transitions=journal.with_images(arrival.transitions, spaces))

    def numbered(self, arrival: Arrival) -> Arrival:
        """With ids that also say whose journal holds each frame."""
        rows = arrival.transitions.rows.copy()
        for key in (key for key, space in self._spaces.inputs.items() if is_image(space)):
            for side in SIDES:
                rows[side][key] = rows[side][key] * len(self._runs) + self._source(arrival.session)
        return arrival._replace(transitions=Transitions(rows, arrival.transitions.ticks))

    def images(self, key: str, numbered: np.ndarray) -> list[np.ndarray]:
        ids = numbered.ravel().tolist()
        missing = [divmod(number, len(self._runs)) for number in set(ids) if (key, number) not in self._cache]
        for source in {source for _, source in missing}:
            with Journal.of_run(self._folder(source)) as journal:
                for number in (number for number, own in missing if own == source):
                    image = np.ascontiguousarray(journal.image(key, number, self._spaces.inputs[key]))
                    self._cache[key, number * len(self._runs) + source] = image
                    self._cached_bytes += image.nbytes
        found = [self._cache[key, number] for number in ids]
        for number in ids:
            self._cache.move_to_end((key, number))
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
        return found

    def _source(self, session: Hashable) -> int:
        return self._runs.index(session[0]) if isinstance(session, tuple) else 0

    def _folder(self, source: int) -> str:
        if not self._folders:
            copies = located(self._settings)
            self._folders = [copies[run] if run else self._settings.run_dir or "" for run in self._runs]
        return self._folders[source]
