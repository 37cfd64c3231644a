"""The thread that drives a robot's link, and delivers what is left when the robot stops."""

import sqlite3
import threading
import time
from collections.abc import Callable

from ros_offpolicy.core import wire
from ros_offpolicy.core.errors import SettingsError
from ros_offpolicy.core.log import log
from ros_offpolicy.robot.link import Link
from ros_offpolicy.robot.outbox import explain
from ros_offpolicy.robot.safety import Safety

_FLUSH_SECONDS = 0.1
"""A transition is in the outbox this soon after its action ends. A killed robot loses only that tail."""
_ALIGN_SECONDS = 0.03
_DELIVERY_SECONDS = 3.0


class Courier:
    def __init__(self, link: Link, safety: Safety, give_up: Callable[[], None]) -> None:
        """`give_up` is called if the run is over and its learner gone, but the environment has not returned."""
        self._give_up = give_up
        self.error: BaseException | None = None
        self._link, self._safety, link.views = link, safety, safety.changed_views
        self._acting, self._hurried = True, False
        self._thread = threading.Thread(target=self._run, name="courier", daemon=True)
        self._thread.start()

    def hurry(self) -> None:
        """The robot was told to stop: do not wait for a long backlog, even one that is shrinking."""
        self._hurried = True

    def finish(self) -> None:
        """The last transition was handed over. Returns once all are delivered, or after a bounded wait."""
        self._acting = False
        self._link.wake.set()
        self._thread.join()

    def _run(self) -> None:
        link = self._link
        try:
            while self._acting:
                self._turn()
                if link.reply and link.reply.finished and link.silence() > wire.SILENCE:
                    self._give_up()
            self._turn()
            end = time.monotonic() + _DELIVERY_SECONDS
            while (backlog := link.backlog()) and link.silence() < wire.SILENCE and time.monotonic() < end:
                self._turn()
                if link.backlog() < backlog and not self._hurried:
                    end = time.monotonic() + _DELIVERY_SECONDS
            self._leave()
        except (sqlite3.Error, OSError) as error:
            self.error = explain(error, link.outbox_path())
        except BaseException as error:
            self.error = error
        finally:
            self._safety.close()

    def _turn(self) -> None:
        link, safety = self._link, self._safety
        link.wake.wait(_FLUSH_SECONDS)
        link.wake.clear()
        if link.hello.real_time and not safety.waiting_for and not safety.closing:
            link.acting.clear()
            link.acting.wait(_ALIGN_SECONDS)  # loading a policy holds the GIL for milliseconds
        link.waiting_for, link.control, link.warnings = safety.waiting_for, safety.in_control(), safety.warnings()
        if safety.closing and link.phase == "running":
            link.phase = "stopping"
            link.report()
        link.poll()
        if link.refusal:
            self.error = SettingsError(f"the learner refused {link.name}: {link.refusal}")
        if link.refusal or (link.reply and link.reply.finished):
            safety.close()
        with safety.lock:
            safety.lock.notify_all()

    def _leave(self) -> None:
        link = self._link
        link.phase = "left"
        link.report()
        if link.outbox:
            if link.outbox.count:
                log.warning(
                    f"{link.outbox.count} transitions wait in {link.outbox.path} until this robot rejoins its run"
                )
            link.outbox.close(remove_if_empty=not link.refusal)
