"""Small LeRobot datasets, laid out as LeRobot lays out its own, and an arm to import them for."""

import io
import json

import av
import numpy as np
import PIL.Image
import pyarrow
from pyarrow import parquet

from ros_offpolicy import write_transitions

JOINTS = ["shoulder", "elbow"]
STATE = {"topic": "joint_states", "type": "sensor_msgs/JointState", "joints": JOINTS}
ABSOLUTE = {"topic": "go", "type": "trajectory_msgs/JointTrajectory", "joints": JOINTS, "low": -3, "high": 3}
RELATIVE = ABSOLUTE | {"relative_to": "joint_states", "low": -0.1, "high": 0.1, "limits": {"low": -3, "high": 3}}
CAMERA = {"topic": "eye", "type": "sensor_msgs/Image", "size": [4, 4]}
POSITIONS = np.float32([[1 + i / 20, -2 + i / 50] for i in range(6)])
STEP = np.float32([0.05, 0.02])
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def arm(*observations, action=ABSOLUTE, **more):
    kwargs = {"observations": list(observations or [STATE]), "action": action, **more}
    return {"env": "ros_offpolicy/Topics-v0", "env_kwargs": kwargs}


def episode(number=0, count=6, **more):
    """The columns of one that ends with `next.done`. An underscore in a key of `more` stands for a dot."""
    columns = {"observation.state": POSITIONS[:count], "action": POSITIONS[:count] + STEP}
    columns |= {"timestamp": np.float32(range(count)) / 10, "frame_index": np.arange(count)}
    columns |= {"episode_index": np.full(count, number), "next.done": np.arange(count) == count - 1}
    return columns | {key if key in columns else key.replace("_", "."): values for key, values in more.items()}


def picture(pixels, form="PNG"):
    PIL.Image.fromarray(pixels).save(stored := io.BytesIO(), form)
    return {"bytes": stored.getvalue(), "path": None}


def write_lerobot(folder, *files, names=JOINTS, version="v2.1", features=None):
    """`features` adds to those that the columns show."""
    found = {}
    for number, columns in enumerate(files):
        name = f"episode_{number:06d}" if version < "v3" else f"file-{number:03d}"
        cells = {key: values.tolist() if isinstance(values, np.ndarray) else values for key, values in columns.items()}
        (folder / "data/chunk-000").mkdir(parents=True, exist_ok=True)
        parquet.write_table(pyarrow.table(cells), folder / f"data/chunk-000/{name}.parquet")
    for key, values in files[0].items():
        shape = np.shape(values)[1:] or (1,)
        found[key] = {"dtype": np.asarray(values).dtype.name, "shape": shape, "names": names if shape != (1,) else None}
    for key, feature in (features or {}).items():
        found[key] = found.get(key, {}) | feature
    info = {"codebase_version": version, "fps": 10, "total_episodes": len(files), "chunks_size": 1000}
    (folder / "meta").mkdir()
    (folder / "meta/info.json").write_text(json.dumps(info | {"features": found}))
    return folder


def write_video(path, frames, codec="libx264", form="yuv420p"):
    """`frames` has a grey level or a frame, by tenths of a second."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as video:
        stream = video.add_stream(codec, rate=10, width=64, height=64, pix_fmt=form)
        stream.options = {"x265-params": "lossless=1:log-level=none"} if codec == "libx265" else {"qp": "0"}
        for at, given in frames.items():
            grey = isinstance(given, int)
            frame = av.VideoFrame.from_ndarray(np.full((64, 64, 3), given, np.uint8)) if grey else given
            frame.pts = at
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


def reaching(folder, count, seed=0, **task):
    """The first joint is to pass 0.5. Two episodes in three do."""
    random, columns = np.random.default_rng(seed), []
    for number in range(count):
        goal, side = random.uniform(0.52, 0.6) if number % 3 else random.uniform(0.1, 0.4), random.uniform(-1, 1)
        path, last = np.stack([np.linspace(0, goal, 9), np.full(9, side)], 1), np.arange(8) == 7
        columns.append((path[:-1], path[1:], np.zeros((8, 2)), *[last & (goal > 0.5)] * 3, last & (goal < 0.5)))
    keys = ("observation", "next_observation", "action", "reward", "terminated", "success", "truncated")
    write_transitions(
        folder,
        dict(zip(keys, map(np.concatenate, zip(*columns, strict=True)), strict=True)),
        task or arm(success="manual"),
    )
    return folder
