"""The console's keys, against services whose answers the test gives."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from ros_offpolicy.cli.console import Desk


class Line:
    def __init__(self):
        self.now, self.calls = 0.0, []
        self.desk = Desk(self, None, lambda: self.now)

    def robots(self):
        return ["arm"]

    def stop(self):
        return {"arm": self.ask("arm", "stop")[0]}

    def ask(self, robot, action, named=False):
        self.calls.append((action, Future()))
        return [self.calls[-1][1]]

    def type(self, keys, apart):
        for key in keys:
            self.desk.press(key)
            self.now += apart
            self.desk.poll()
        return [action for action, _ in self.calls]


def test_no_release_outlasts_a_stop():
    line = Line()
    line.type("a ", 0.2)
    line.calls[0][1].set_result(SimpleNamespace(success=True, message=""))
    assert line.type("\t", 0.2) == ["release", "stop", "stop", "stop"]


@pytest.mark.parametrize(("keys", "apart"), [(" hy", 0.04), ("sd", 0.08), (" q", 0.9), ("yd", 0.04), ("c ", 0.08)])
def test_a_slap_only_stops(keys, apart):
    line = Line()
    line.type(keys, apart)
    line.now += 0.5
    line.desk.poll()
    assert set(line.type("", 0)) == {"stop"} and not line.desk.leaving


def test_a_second_later_keys_work_again():
    line = Line()
    assert line.type(" ydq", 1.0) == ["stop", "success", "discard"] and line.desk.leaving
