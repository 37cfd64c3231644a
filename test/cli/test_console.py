"""The console's keys, against services whose answers the test gives."""

from concurrent.futures import Future
from types import SimpleNamespace

from ros_offpolicy.cli.console import Desk


def test_no_release_outlasts_a_stop():
    sent = []

    def call(action):
        sent.append((action, Future()))
        return sent[-1][1]

    line = SimpleNamespace(robots=lambda: ["arm"], stop=lambda: {"arm": call("stop")}, ask=lambda _, what: call(what))
    desk = Desk(line, None)
    for key in "a a":
        desk.press(key)
    sent[0][1].set_result(SimpleNamespace(success=True))
    desk.poll()
    assert [action for action, _ in sent] == ["release", "stop", "stop"]
