"""Base policies on a server: `serve`, and servers that go wrong."""

import contextlib
import json
import re
import threading

import msgpack
import numpy as np
import pytest
import torch
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

from ros_offpolicy import Failure, Policy, SettingsError, read_transitions
from ros_offpolicy.core.options import BasePolicy
from ros_offpolicy.core.wire import Exploration
from ros_offpolicy.robot.actor import Actor
from ros_offpolicy.robot.base import change_of_base, open_source, protocol
from ros_offpolicy.robot.base.server import Server, listen
from ros_offpolicy.robot.policies import Policies
from ros_offpolicy.robot.safety import Safety

from support.bases import LockStep, line, write_onnx
from support.data import agents_for, settings, small


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def served(cleanup):
    def start(source, key=""):
        server = Server(open_source(BasePolicy(source=source)), listener := listen("127.0.0.1", 0, key), key)
        threading.Thread(target=server.run, daemon=True).start()
        cleanup.callback(server.close)
        return f"ws://127.0.0.1:{listener.getsockname()[1]}"

    return start


@pytest.fixture
def foreign(cleanup):
    """A server that is not ours. `answer` is given the connection, the request and its number."""

    def start(answer):
        def converse(connection):
            connection.send(msgpack.packb({}))
            for number, message in enumerate(connection):
                answer(connection, msgpack.unpackb(message), number)

        server = cleanup.enter_context(serve(converse, "127.0.0.1", 0))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"ws://127.0.0.1:{server.socket.getsockname()[1]}"

    return start


def array(values, dtype="<f4"):
    values = np.asarray(values, "<f4")
    return {b"__ndarray__": True, b"data": values.tobytes(), b"dtype": dtype, b"shape": values.shape}


def acted(source, steps=5, **options):
    chosen = settings(base_policy={"source": source, **options})
    policy, actor = Policies(chosen, agents := agents_for(chosen)).load(source), Actor(agents, Safety())
    return np.ravel([actor.act(policy)[0].action for _ in range(steps)])


def test_served_code_acts_as_it_does_here_and_is_reset_for_each_episode(served):
    assert acted(served("support.bases:Chunks"), 12) == pytest.approx(acted("support.bases:Chunks", 12))


def test_a_served_file_acts_as_it_does_here_and_has_its_units_checked(served, tmp_path):
    url = served(file := write_onnx(tmp_path / "b.onnx", line(3.0), torch.zeros(1, 1), input_names=["x"]))
    with pytest.raises(SettingsError, match=r"base_policy\.units"):
        acted(url)
    assert acted(url, units={"scale": 0.1}) == pytest.approx(acted(file, units={"scale": 0.1}))
    with connect(url) as connection:
        connection.recv()
        connection.send(msgpack.packb({"observation": array([0.25]), "prompt": "go"}))
        assert msgpack.unpackb(connection.recv()) == {"actions": array([[0.75]]) | {b"shape": [1, 1]}}
        connection.send(msgpack.packb({"observation": array([1, 2])}))
        assert "takes 'x' (1, 1)" in connection.recv()


def test_another_model_behind_the_same_address_is_another_base(served):
    urls = map(served, ("support.bases:half", "support.bases:half", "support.bases:Chunks"))
    first, same, other = (open_source(BasePolicy(source=url)).description.label for url in urls)
    assert not change_of_base(first, same, []) and "has changed" in change_of_base(first, other, [])


def test_a_key_is_needed_beyond_loopback_and_is_sent_as_openpis_client_sends_it(served, monkeypatch):
    with pytest.raises(SettingsError, match="a key is needed"):
        listen("0.0.0.0", 0, "")
    url = served("support.bases:half", key="secret")
    for key in ("", "wrong"):
        monkeypatch.setenv(protocol.KEY_VARIABLE, key)
        with pytest.raises(Failure, match="HTTP 401; set ROS_OFFPOLICY_API_KEY"):
            acted(url)
    monkeypatch.setenv(protocol.KEY_VARIABLE, "secret")
    assert len(acted(url)) == 5
    with connect(url, additional_headers={"Authorization": "Api-Key secret"}) as connection:
        assert connection.recv()


def test_a_page_in_a_browser_cannot_call_it(served):
    with pytest.raises(InvalidStatus):
        connect(served("support.bases:half"), origin="http://localhost")


def test_a_foreign_server_gets_its_own_names_and_nothing_else(foreign):
    requests = []

    def answer(connection, request, number):
        requests.append(request)
        connection.send(msgpack.packb({"actions": array([[0.1], [0.2]]), "server_timing": {"infer_ms": 1}}))

    options = {"inputs": {"observation/state": "observation"}, "constants": {"prompt": "lift it"}}
    assert acted(foreign(answer), 3, **options) == pytest.approx([0.1, 0.2, 0.1])
    assert requests[0].keys() == {"prompt", "observation/state"} and requests[0]["observation/state"][b"shape"] == [1]


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        ("close", "was lost"),
        ("hang", "has not returned after 1 s"),
        ("Traceback\n\x1b[2JKeyError: 'state'", r"sent an error: Traceback \[2JKeyError: 'state'"),
        ({"actions": array([[np.nan]])}, "not finite"),
        ({"actions": array(np.zeros((5, 7)))}, r"shape \(5, 7\)"),
        ({"actions": array(np.zeros((0, 1)))}, r"shape \(0, 1\)"),
        ({"actions": array([[0, 0]], "O")}, "unusable"),
        ({"action": array([[0]])}, "not 'actions'"),
        ([0], "not a map"),
        ({"actions": array(np.zeros((2**21, 1)))}, "over 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_a_bad_server_stops_the_robot_after_its_last_step_was_handed_over(foreign, reply, error):
    def answer(connection, request, number):
        if number < 3:
            connection.send(msgpack.packb({"actions": array([[0.0]])}))
        elif reply == "close":
            connection.close()
        elif reply != "hang":
            connection.send(reply if isinstance(reply, str) else msgpack.packb(reply))

    base = {"source": foreign(answer), "timeout": 1 if reply == "hang" else 30}
    run, halts = LockStep(small("sac", base_policy=base)), []
    run.actor._safety.halt, policy = lambda: halts.append(True), Policy(run.file(corrects=False))
    assert len([run.actor.act(policy, Exploration(base_share=1.0))[0] for _ in range(3)]) == 3
    with pytest.raises(Failure, match=error):
        run.actor.act(policy, Exploration(base_share=1.0))
    assert halts and run.agents.env.unwrapped.steps == 3


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("localhost:8000", "ws://HOST:PORT"),
        ("ws://me:key@127.0.0.1:1", "stored with the run"),
        ("ws://", "isn't a valid"),
    ],
)
def test_addresses_that_are_wrong(source, error):
    with pytest.raises(SettingsError, match=error):
        acted(source)


def test_a_running_node_calls_no_server_that_its_settings_do_not_name():
    with pytest.raises(SettingsError, match="calls no server"):
        Policies(settings(), agents_for(settings())).load("ws://127.0.0.1:1", may_import=False)


@pytest.mark.processes
def test_a_whole_run_on_a_served_base(fleet):
    server = fleet.start("serve", "support.bases:misaimed_chunks", "--port", 0)
    url = server.wait_until(lambda: re.search(r"ws://\S+", server.output))[0]
    given = {"env": "support.tasks:Fetch", "base_policy": url}
    assert re.search(r"ok +base policy: gives chunks of 4 within", fleet.do("check", **given))
    assert "policy.onnx is" in fleet.do("train", total_transitions=500, pretrain_updates=20, **given)
    data = read_transitions(fleet.run_dir)
    assert (data["action"] == data["base_action"])[data["base"]].all() and data["base"][:100].all()
    newest = max((fleet.run_dir / "policies").glob("*.onnx"), key=lambda path: int(path.stem))
    output = fleet.do("evaluate", newest, "--episodes", 2)
    assert Policy.load(newest).chunked and json.loads(output[output.index("{") :])["episodes"] == 2
