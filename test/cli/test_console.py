"""The console's keys, against services whose answers the test gives."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from ros_offpolicy.cli.console import Desk
from ros_offpolicy.ros.control.addresses import Address


class Line:
    def __init__(self):
        self.now, self.calls = 0.0, []
        self.addresses = [Address("arm", "/_commander_1", "", "stop", "")]
        self.desk = Desk(self, None, lambda: self.now)

    def robots(self):
        return ["arm"]

    def stop_all(self):
        return {address: self.ask("arm", "stop")[0] for address in self.addresses}

    def statuses(self):
        return []

    def elsewhere(self):
        return set()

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


def test_a_frozen_process_is_named_though_another_of_its_name_has_stopped():
    line = Line()
    line.addresses.append(Address("arm", "/_commander_2", "/guard_1", "stop", ""))
    line.desk.press(" ")
    for _, future in line.calls:
        future.set_result(SimpleNamespace(success=True, message=""))
    line.desk.poll()
    assert "arm: stop: no answer, though its guard" in str(line.desk.view().renderables[-2])
