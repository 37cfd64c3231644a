"""What the cameras saw in a run's episodes, for a policy or a classifier to remember."""

from collections.abc import Sequence

import numpy as np

from ros_offpolicy.core.log import log
from ros_offpolicy.core.scene import Sample, Scene, Template, cameras, changes, thumbnail, travel
from ros_offpolicy.core.spaces import Spaces
from ros_offpolicy.data.catalog import Episodes
from ros_offpolicy.data.journal import Journal

_EPISODES, _LEAST_EPISODES, _MOMENTS = 10, 3, 4
_MOST_SCENES = 8


def with_latest(scenes: Sequence[Scene], run: Episodes) -> list[Scene]:
    """Those, and one more for each robot whose latest episodes began in another."""
    with Journal.of_run(run.folder) as journal:
        if not ((spaces := journal.spaces()) and cameras(spaces)):
            return list(scenes)
    scenes, ended = (
        list(scenes),
        [episode for episode in run.all() if episode.ended and not (episode.discarded or episode.stopped)],
    )
    for robot in sorted({episode.robot for episode in ended}):
        strange = []
        for episode in [episode for episode in ended if episode.robot == robot][: -_EPISODES - 1 : -1]:
            seen = run.rows(episode.id, images=False).rows["observation"]
            if scenes and not changes(scenes, _sample(run, spaces, seen[0]), starting=True):
                break
            strange.append(seen)
        if len(strange) >= _LEAST_EPISODES:
            scenes += _placements(run, spaces, strange[::-1])
    return scenes[-_MOST_SCENES:]


def _placements(run: Episodes, spaces: Spaces, episodes: list[np.ndarray]) -> list[Scene]:
    """One, or two if a camera was bumped between those episodes."""
    whole = _scene(run, spaces, episodes)
    for name in whole.uncompared():
        starts = [thumbnail(_sample(run, spaces, seen[0]).frames[name]) for seen in episodes]
        for split in range(1, len(starts)):
            if Template.of(starts[:split]).agreement and Template.of(starts[split:]).agreement:
                return [_scene(run, spaces, episodes[:split]), _scene(run, spaces, episodes[split:])]
        log.warning(f"the camera '{name}' shows too little that is the same at each start, so a shift goes unnoticed")
    return [whole]


def _scene(run: Episodes, spaces: Spaces, episodes: list[np.ndarray]) -> Scene:
    starts = [_sample(run, spaces, seen[0]) for seen in episodes]
    moments = [seen[i] for seen in episodes for i in np.linspace(0, len(seen) - 1, _MOMENTS + 1)[1:].astype(int)]
    scene = Scene.of(starts, [_sample(run, spaces, row) for row in moments], dict.fromkeys(cameras(spaces), 0.0))
    for seen in episodes:
        for name, key in cameras(spaces).items():
            ids = seen[key].ravel()  # equal frames have one id
            for still in np.split(seen, np.flatnonzero(np.diff(ids)) + 1):
                if len(still) > 1:
                    then, now = (Sample.numbers_of(row, spaces) for row in (still[0], still[-1]))
                    scene.unseen[name] = max(scene.unseen[name], travel(now - then, scene.spread))
    return scene


def _sample(run: Episodes, spaces: Spaces, row: np.ndarray) -> Sample:
    frames = {key: next(run.frames(key, row[key]))[0] for key in cameras(spaces).values()}
    return Sample.of({key: row[key] for key in spaces.inputs} | frames, spaces)
