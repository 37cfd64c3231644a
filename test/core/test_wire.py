import pickle

import msgpack
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.spaces import Spaces

from support.data import SPACES, record, unpack

KINDS = (wire.Report, wire.Reply, wire.PolicyMessage, wire.Status)
REPORT = wire.Report(
    robot="a",
    session="s",
    hello=wire.Hello(spaces=SPACES.describe()),
    batch=wire.Batch(session="s", first=0, records=[record()]),
)
SEEDED = settings(derandomize=True, max_examples=300, deadline=None, database=None, suppress_health_check=["too_slow"])
KEYS = st.sampled_from(
    [*wire.Report.model_fields, "spaces", "type", "shape", "low", "high", "dtype", "n", "start", "records"]
)
SCALARS = (
    st.none()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_subnormal=False)
    | st.binary(max_size=4)
    | st.sampled_from(["Box", "Dict", "Discrete"])
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=5), max_leaves=12
)


def value_or_wire_error(payload):
    for kind in KINDS:
        try:
            assert isinstance(wire.decode(kind, payload), kind)
        except wire.WireError as error:
            assert str(error)


def test_a_message_comes_back_whole():
    assert wire.decode(wire.Report, wire.encode(REPORT)) == REPORT


@SEEDED
@given(st.binary(max_size=200))
def test_any_bytes(payload):
    value_or_wire_error(payload)


@SEEDED
@given(st.lists(st.tuples(st.integers(0, len(wire.encode(REPORT)) - 1), st.integers(0, 255)), max_size=4))
def test_any_damage(damage):
    payload = bytearray(wire.encode(REPORT))
    for place, byte in damage:
        payload[place] = byte
    value_or_wire_error(bytes(payload))


@SEEDED
@given(KEYS, VALUES)
def test_any_value_in_a_report_or_its_spaces(key, value):
    value_or_wire_error(msgpack.packb({"format": 1, **REPORT.model_dump(), key: value}))
    described = SPACES.describe()
    described["observation"][key] = value
    try:
        assert Spaces.parse(described).inputs
    except ValueError as error:
        assert "unusable spaces" in str(error)


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (pickle.dumps(REPORT.model_dump()), "not MessagePack"),
        (wire.encode(REPORT)[:-9], "not MessagePack"),
        (msgpack.packb({**REPORT.model_dump(), "format": 2}), "format 2, but this release reads format 1"),
        (b"\x82\xa6format\x01\xa1x" + b"\x91" * 100 + b"\x00", "nested deeper"),
        (b"\x91" * 100_000, "not MessagePack"),
        (msgpack.packb({"format": 1, "session": "s", "robot": "x'; DROP TABLE meta"}), "no robot name"),
    ],
    ids=["pickle", "truncated", "newer", "nested", "bottomless", "name"],
)
def test_refusals(payload, message):
    with pytest.raises(wire.WireError, match=message):
        wire.decode(wire.Report, payload)


def test_spaces_survive_the_wire_in_their_order():
    parts = [("z", spaces.Box(np.float32([0, -np.inf]), np.float32([1, 2]))), ("a", spaces.Discrete(3, start=-1))]
    sent = Spaces.of(spaces.Dict(parts), spaces.Discrete(2))
    back = Spaces.parse(msgpack.unpackb(msgpack.packb(sent.describe())))
    assert list(back.inputs.items()) == parts


@pytest.mark.parametrize("action", [spaces.Box(-np.inf, 1, (1,)), spaces.MultiDiscrete([2, 2]), spaces.Box(1, 1, (1,))])
def test_action_spaces_that_cannot_work(action):
    with pytest.raises(SettingsError, match="action space"):
        Spaces.of(SPACES.observation, action)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_is_a_fault(bad):
    faults = unpack(
        [record(), record(bad), record(reward=bad), record(duration=bad), record(ticks=[1, bad]), record(duration=0)]
    )
    reasons = faults.faults(SPACES)
    assert [
        word in reasons[i + 1] for i, word in enumerate(["observation", "reward", "duration", "tick", "duration"])
    ] == [True] * 5
    assert 0 not in reasons
