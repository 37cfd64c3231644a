"""Bags written by rosbags, a tiny encoder, and the import command in this process."""

import contextlib
import io
import signal

import numpy as np
import onnx
from rosbags.interfaces import Nodetype
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ros_offpolicy import read_transitions
from ros_offpolicy.cli import importing as command
from ros_offpolicy.cli.main import parser

STORE = get_typestore(Stores.ROS2_JAZZY)
STORE.register(get_types_from_msg("uint8 FULL=3\nfloat32[] levels\ngeometry_msgs/Point at", "lab_msgs/msg/Tank"))


def message(kind, **values):
    """The others are blank. A dict fills a message inside."""

    def filled(description, value):
        if description[0] == Nodetype.NAME:
            return message(description[1], **(value or {}))
        if description[0] == Nodetype.BASE:
            return value or {"string": "", "bool": False}.get(description[1][0], 0)
        inner, items = description[1][0], [0] * description[1][1] if value is None else value
        numbers = inner[0] == Nodetype.BASE and inner[1][0] != "string"
        return np.array(items, inner[1][0]) if numbers else [filled(inner, item) for item in items]

    return STORE.types[kind](**{name: filled(own, values.get(name)) for name, own in STORE.fielddefs[kind][1]})


def every(hertz, start, stop, topic, make):
    return [(i / hertz, topic, make(i / hertz)) for i in range(round(start * hertz), round(stop * hertz))]


def serialized(value):
    return value.__msgtype__, bytes(STORE.serialize_cdr(value, value.__msgtype__))


def write_bag(path, entries, storage="MCAP", compression="NONE", order=lambda entry: entry[0], epoch=10**18):
    """An entry is a time, a topic, and a message of rosbags or a pair of its type and its bytes."""
    writer, connections = Writer(path, version=9, storage_plugin=StoragePlugin[storage]), {}
    writer.set_compression(CompressionMode[compression], CompressionFormat.ZSTD)
    with writer:
        for time, topic, value in sorted(entries, key=order):
            kind, data = value if isinstance(value, tuple) else serialized(value)
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=STORE)
            writer.write(connections[topic], epoch + round(time * 1e9), data)
    return path


def imported(source, *options, **settings):
    """The arrays, and what the command printed."""
    arguments, handler = parser().parse_args(["import", *options]), signal.getsignal(signal.SIGTERM)
    run_dir = settings.setdefault("run_dir", str(source.with_name(f"run {len(list(source.parent.iterdir()))}")))
    arguments.words, arguments.overrides = [str(source)], settings
    try:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            command.main(arguments)
    finally:
        signal.signal(signal.SIGTERM, handler)
    return read_transitions(run_dir), output.getvalue()


def write_encoder(path, scale=1.0, floats=False):
    """Its features are each channel's mean, times `scale`. With `floats`, it takes those, channels first."""
    make, kinds = onnx.helper, onnx.TensorProto
    nodes = [
        make.make_node("Cast", ["image"], ["numbers"], to=kinds.FLOAT),
        make.make_node("ReduceMean", ["numbers"], ["means"], axes=[2, 3] if floats else [1, 2], keepdims=0),
        make.make_node("Mul", ["means", "scale"], ["features"]),
    ]
    image = (kinds.FLOAT, [1, 3, "h", "w"]) if floats else (kinds.UINT8, ["n", "h", "w", 3])
    ends = [make.make_tensor_value_info("image", *image)], [make.make_tensor_value_info("features", kinds.FLOAT, None)]
    graph = make.make_graph(nodes, "means", *ends, [onnx.numpy_helper.from_array(np.float32(scale), "scale")])
    onnx.save(make.make_model(graph, ir_version=9, opset_imports=[make.make_opsetid("", 17)]), path)
    return str(path)
