"""The page, in real Chromium."""

import contextlib
import http.client
import os
import re
import shutil
import signal
import sys
import urllib.error
import urllib.request

import numpy as np
import pytest

from ros_offpolicy import Episodes, read_transitions, write_transitions
from ros_offpolicy.learner.classifier.fitting import fit
from ros_offpolicy.learner.classifier.labels import marked_episodes

from support.browser import CHROMIUM, LAPTOP, TABLET, chromium, serve
from support.datasets import reaching
from support.patience import wait_until
from support.processes import Fleet
from support.relay import Relay

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [pytest.mark.processes, pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")]
ODD = "a <img src=x onerror=alert(1)> `${alert(2)}` {{3}} & ü#?"
WITHOUT_ROS_OR_TORCH = (
    "import sys; sys.modules.update(rclpy=None, torch=None); from ros_offpolicy.cli.main import main; sys.exit(main())"
)
_PATIENCE = 120_000
MARKS = int(os.environ.get("MARKS", 20))


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=_PATIENCE)
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails the test if a script breaks, if text runs as one, or if anything is asked of another host."""
    page, faults = browser.new_page(viewport=LAPTOP), []
    page.set_default_timeout(_PATIENCE)
    # A busy machine must not pass for a lost connection, at which the page drops keys.
    limits = f"Object.assign(patience, {{silence: {_PATIENCE}, answer: {_PATIENCE}}})"
    page.add_init_script(f"addEventListener('DOMContentLoaded', () => typeof patience === 'object' && {limits})")
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda asked: asked.url.startswith(("http://127.0.0.1", "data:")) or faults.append(asked.url))
    yield page
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """The folder of runs, the server's address, and its token."""
    runs = tmp_path_factory.mktemp("page") / "runs"
    for name in (ODD, "edited", "../outside"):
        reaching(runs / name, 15)
    (runs / "linked").symlink_to(runs / "../outside")
    for name in ("broken", "leaky"):
        (runs / name).mkdir()
    (runs / "broken/journal.db").write_text("no database")
    (runs / "leaky/journal.db").symlink_to(runs / "../outside/journal.db")
    frames = np.arange(5, dtype=np.uint8).repeat(36 * 36 * 3).reshape(5, 36, 36, 3) * 50
    arrays = {"observation": frames[:4], "next_observation": frames[1:], "action": np.zeros((4, 1))}
    arrays |= {"reward": [0, 0, 0, 1], "terminated": [0, 0, 0, 1], "truncated": [0] * 4, "override": [0, 1, 0, 0]}
    write_transitions(runs / "camera", arrays, {"env": "support.tasks:Camera", "seed": 7})
    with Fleet(runs.parent) as fleet:
        yield runs, *serve(fleet, python=(sys.executable, "-c", WITHOUT_ROS_OR_TORCH))[1].split("/?token=")


def notice_losses(page):
    page.evaluate("Object.assign(patience, {silence: 3500, answer: 4000})")


def visit(page, stored, path):
    page.goto(f"{stored[1]}{path}{'&' if '?' in path else '?'}token={stored[2]}")


def test_runs_are_listed_beside_damaged_ones_and_compared_and_their_names_stay_text(page, stored):
    visit(page, stored, "/")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(5)
    expect(rows.filter(has_text="broken")).to_contain_text("damaged: cannot read")
    expect(rows.filter(has_text="leaky")).to_contain_text("is a link to a place outside")
    expect(rows.filter(has_text=ODD).locator("td")).to_contain_text(["imported", "120", "15", "67%"])
    for name in (ODD, "camera"):
        rows.filter(has_text=name).get_by_role("checkbox").click()
    page.get_by_role("button", name="Compare").click()
    differences = page.locator("section", has_text="Settings that differ")
    expect(differences.locator("tr", has_text="seed")).to_contain_text("7")
    expect(differences).to_contain_text(ODD)
    expect(differences).not_to_contain_text("total_transitions")
    expect(page.locator("canvas")).to_have_count(3)
    for name in ("../outside", "linked", "/etc"):
        visit(page, stored, f"/episodes?run={name}")
        expect(page.locator(".error")).to_contain_text("holds no run called")
    visit(page, stored, "/live")
    expect(page.locator(".error")).to_contain_text("ROS is not installed")


def test_edits_by_keys_and_by_mouse_reach_read_transitions_and_can_be_undone(page, stored):
    run, player = stored[0] / "edited", page.locator(".player")
    before = read_transitions(run)
    visit(page, stored, "/run?name=edited")
    page.get_by_role("button", name="Review its episodes").click()
    expect(player).to_contain_text("Episode 1")
    for key in ("Home", "ArrowRight", "ArrowRight", "h"):
        page.keyboard.press(key)
    expect(player).to_contain_text("3 steps · return 1")
    for key in ("ArrowDown", "d"):
        page.keyboard.press(key)
    expect(page.locator("tr.current")).to_contain_text("discarded")
    page.locator("tbody tr").nth(2).click()
    expect(player).to_contain_text("Episode 3")
    page.get_by_role("button", name="Failure").click()
    expect(player.locator(".tag").first).to_have_text("failure")
    data = read_transitions(run)
    assert [data["reward"][data["episode_id"] == n].tolist() for n in (1, 3)] == [[0, 0, 1], [0] * 8]
    assert set(data["episode_id"][data["discarded"]]) == {2}

    page.get_by_label("Show").click()
    page.get_by_role("option", name="edited").click()
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.get_by_role("option")).to_have_count(0)
    expect(player).to_contain_text("Episode 1")
    for key in ("u", "ArrowDown", "u", "ArrowDown", "u", "u"):
        page.keyboard.press(key)
    expect(page.get_by_text("episode 3 has no edit to undo")).to_be_visible()
    assert all(np.array_equal(value, before[key]) for key, value in read_transitions(run).items())


def test_the_camera_follows_the_step_on_a_tablet(page, stored):
    page.set_viewport_size(TABLET)
    visit(page, stored, "/episodes?run=camera")
    expect(page.locator(".readout")).to_contain_text("Step 3 of 3")  # it has played by itself
    page.keyboard.press("Home")
    page.get_by_label("Next step").click()
    expect(page.locator(".readout")).to_have_text("Step 1 of 3 · reward 0 · 2.0 s · in control: a person")
    grey = """async image => { await image.decode(); const canvas = new OffscreenCanvas(1, 1).getContext("2d");
        canvas.drawImage(image, 0, 0); return canvas.getImageData(0, 0, 1, 1).data[0] }"""
    assert page.locator(".cameras img").evaluate(grey) == 100
    assert page.evaluate("document.documentElement.scrollWidth") <= TABLET["width"]


def test_a_mark_that_the_classifier_doubts_is_found(page, stored, tmp_path):
    run = stored[0] / ODD
    (run / "classifier.onnx").write_bytes(fit(*marked_episodes([str(reaching(tmp_path / "marked", 24))], [])).model)
    Episodes(run).mark(13, True)
    visit(page, stored, "/")
    page.get_by_role("link", name=ODD).click()
    page.get_by_role("button", name="Review its episodes").click()
    page.get_by_label("Show").click()
    page.get_by_role("option", name="classifier disagrees").click()
    expect(page.locator("tbody td:first-child")).to_have_text(["13"])
    expect(page.locator(".player")).to_contain_text("Classifier")
    Episodes(run).undo(13)


def test_an_edit_does_not_reach_a_run_that_has_replaced_the_one_on_the_page(page, stored):
    run = reaching(stored[0] / "replaced", 3)
    try:
        visit(page, stored, "/episodes?run=replaced")
        expect(page.locator(".readout")).to_contain_text("Step 7")
        shutil.rmtree(run)
        reaching(run, 3, seed=1)
        page.keyboard.press("d")
        expect(page.get_by_text("now holds another run")).to_be_visible()
        assert not Episodes(run).list(discarded=True)
    finally:
        shutil.rmtree(run)


def test_nothing_is_served_without_the_token_or_to_another_origin(stored):
    _, server, token = stored

    def status(path, method="GET", **headers):
        try:
            return urllib.request.urlopen(urllib.request.Request(server + path, None, headers, method=method)).status
        except urllib.error.HTTPError as error:
            return error.code

    socket = "/_nicegui_ws/socket.io/?EIO=4&transport=polling"
    assert [status(path) for path in ("/", "/live", socket, "/?token=%C3%BC", f"/?token={token}")] == [401] * 4 + [200]
    origins = ({}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Origin": server})
    assert [status(f"/stop?token={token}", "POST", **origin) for origin in origins] == [403, 403, 403, 200]
    assert status("/stop", "POST", Origin=server) == 401
    upgrade = {"Upgrade": "websocket", "Sec-WebSocket-Key": "a" * 22 + "==", "Sec-WebSocket-Version": "13"}
    for origin, wanted in (("http://127.0.0.1:1", 403), (server, 101)):
        connection = http.client.HTTPConnection(server.removeprefix("http://"))
        path = f"{socket.replace('polling', 'websocket')}&token={token}"
        connection.request("GET", path, headers=upgrade | {"Connection": "Upgrade", "Origin": origin})
        assert connection.getresponse().status == wanted


def test_a_live_robot_is_marked_and_stopped_and_nothing_stale_is_shown(page, fleet, robot):
    drive = robot.options()["action"] | {"low": [0.1, -2]}
    task = {"env": "ros_offpolicy/Topics-v0", "env_kwargs": robot.options(action=drive, success="manual")}
    training = fleet.start("train", **task, updates_per_transition=0)
    server, address = serve(fleet, fleet.folder)  # it finds the namespace in the run's settings
    page.goto(address)
    page.get_by_role("link", name="Live").click()
    card = page.locator(".robots section", has_text="robot_0")
    expect(card).to_contain_text("acting")
    fleet.wait_for_more(3)
    card.locator(".current").get_by_role("button", name="Success").click()
    expect(card).to_contain_text("Last: 1, success")
    card.locator(".last").get_by_role("button", name="Discard").click()
    expect(card).to_contain_text("Last: 1, discarded")
    assert Episodes(fleet.run_dir).list()[0]["discarded"]

    wait_until(lambda: robot.speed > 0)
    place = card.locator(".current").bounding_box()
    page.get_by_label("Stop all robots").click()
    wait_until(lambda: robot.speed == 0)
    while "by its guard" not in (said := page.locator(".stopped").inner_text()):
        if "Stopping" not in said:  # on a busy machine, the answer may take over its two seconds
            page.keyboard.press(" ")
        page.wait_for_timeout(100)
    assert "robot_0: stopped, confirmed by its guard" in said
    expect(card).to_contain_text("waiting for a release")
    assert card.locator(".current").bounding_box() == place
    assert not {"Arm", "Release"} & set(page.get_by_role("button").all_inner_texts())

    training.signal_all(signal.SIGKILL)
    expect(page.get_by_text("The learner has not been heard since")).to_be_visible()
    expect(page.get_by_text("Steps per second")).to_be_hidden()
    notice_losses(page)
    server.signal_all(signal.SIGINT)
    expect(page.get_by_text("so nothing here is current")).to_be_visible()
    page.keyboard.press(" ")
    expect(page.locator(".stopped")).to_contain_text("STOP NOT CONFIRMED")
    server.finish()


def test_a_run_that_has_finished_is_not_called_lost(page, fleet, robot):
    task = {"env": "ros_offpolicy/Topics-v0", "env_kwargs": robot.options(autostart=False)}
    training = fleet.start("train", **task, total_transitions=5)
    _, address = serve(fleet, fleet.folder)
    page.goto(address)
    page.get_by_role("link", name="Live").click()
    expect(page.get_by_text("waiting for arming")).to_be_visible()
    fleet.do("control", "arm")
    training.finish()
    expect(page.get_by_text("Steps per second")).to_be_hidden()
    expect(page.locator(".robots section")).to_have_count(0)
    expect(page.get_by_text("my run: finished")).to_be_visible()
    expect(page.get_by_text("The learner has not been heard since")).to_be_hidden()


def unsaved(page):
    """The episodes of which the page says that a mark was not saved."""
    page.wait_for_function("waiting.length === 0")
    return {
        int(number) for number in re.findall(r"NOT SAVED: \w+ for episode (\d+)", page.locator(".unsaved").inner_text())
    }


def test_through_a_poor_link_each_typed_mark_is_on_its_episode_or_the_page_says_that_it_is_not(page, stored):
    run, typed, random = reaching(stored[0] / "typed", MARKS + 1), {}, np.random.default_rng(0)
    with contextlib.closing(Relay(stored[1], 0.03)) as relay:
        page.goto(f"{relay.address}/episodes?run=typed&token={stored[2]}")
        expect(page.locator(".chosen")).to_have_text("Episode 1")
        notice_losses(page)
        for count in range(MARKS):
            if count % 10 in (5, 8):
                page.wait_for_function("waiting.length < 4 && !isSilent()")
                relay.set_down(count % 10 == 5)
            typed[int(page.locator(".chosen").inner_text().split()[1])] = success = bool(random.integers(2))
            page.keyboard.press("y" if success else "n")
            page.keyboard.press("ArrowDown")
        lost = unsaved(page)
    saved = {entry["id"]: entry["success"] for entry in Episodes(run).list(edited=True)}
    shutil.rmtree(run)
    assert saved.items() <= typed.items() and typed.keys() - saved.keys() <= lost and lost and len(saved) > MARKS / 5


def test_through_a_poor_link_each_tapped_mark_is_on_the_episode_that_was_shown_or_said_not_to_be(page, fleet, robot):
    options = robot.options(success="manual", reward=None, max_episode_steps=50)
    fleet.start("train", env="ros_offpolicy/Topics-v0", env_kwargs=options, updates_per_transition=0)
    tapped, random, row = {}, np.random.default_rng(0), page.locator(".marks.current")
    with contextlib.closing(Relay(serve(fleet, fleet.folder)[1], 0.15)) as relay:
        page.set_viewport_size(TABLET)
        page.goto(relay.address.replace("/?", "/live?"))
        expect(row).to_be_visible()
        notice_losses(page)
        assert row.get_by_role("button").first.bounding_box()["height"] >= 48
        for count in range(MARKS // 4):
            page.wait_for_function(
                "last => document.querySelector('.marks.current').dataset.episode > last", arg=max(tapped, default=0)
            )
            page.wait_for_timeout(random.uniform(900, 2400) * (count > 0))  # up to and beyond the episode's end
            relay.set_down(count % 4 == 2)
            success = bool(random.integers(2))
            tap = "(row, i) => (row.querySelectorAll('button')[i].click(), +row.dataset.episode)"
            tapped[row.evaluate(tap, int(not success))] = success
            lost = unsaved(page)
            relay.set_down(False)

    def marked():
        data = read_transitions(fleet.run_dir)
        return dict(zip(*(data[key][data["by_person"]].tolist() for key in ("episode_id", "success")), strict=True))

    wait_until(lambda: tapped.keys() - lost <= marked().keys())
    assert marked().items() <= tapped.items() and lost and marked()


def test_the_address_holds_the_place_and_list_and_player_agree(page, stored):
    run = reaching(stored[0] / "place", 15)
    try:
        visit(page, stored, "/episodes?run=place&show=successes&sort=-id")
        wins = [entry["id"] for entry in Episodes(run).list(success=True)]
        expect(page.locator(".chosen")).to_have_text(f"Episode {wins[-1]}")
        page.keyboard.press("ArrowDown")
        page.reload()
        expect(page.locator(".chosen")).to_have_text(f"Episode {wins[-2]}")
        Episodes(run).discard(wins[-2])
        page.get_by_role("button", name="Reload").click()
        expect(page.get_by_role("button", name="Restore")).to_be_visible()
        Episodes(run).edit(restore=[wins[-2]], cut={wins[-2]: 2})  # a colleague
        page.get_by_role("button", name="Restore").click()
        expect(page.locator(".player")).to_contain_text("3 steps")
        page.get_by_label("Show").click()
        page.get_by_role("option", name="discarded").click()
        expect(page.locator(".player")).to_have_text("")
        page.keyboard.press("d")
        assert not unsaved(page) and not Episodes(run).list(discarded=True)
    finally:
        shutil.rmtree(run)
