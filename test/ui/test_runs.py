"""What the page reads of folders that are damaged, put back or copied."""

import shutil
from types import SimpleNamespace

import pytest

from ros_offpolicy import Episodes
from ros_offpolicy.core.hosts import host_id
from ros_offpolicy.ui.runs import Runs
from ros_offpolicy.ui.runs_view import _row

from support.data import record
from support.datasets import reaching
from support.network import Network, joined

NOBODY = SimpleNamespace(learners=dict)


@pytest.mark.parametrize(
    ("file", "content", "opens"),
    [
        ("journal.db", None, False),
        ("journal.db", "", True),
        ("summary.json", '{"form', True),
        ("config.yaml", "", True),
    ],
)
def test_a_damaged_run_is_listed_with_the_file_and_what_is_whole_still_opens(tmp_path, file, content, opens):
    path = reaching(tmp_path / "run", 3) / file
    path.unlink() if content is None else path.write_text(content)
    (row,) = (_row(Runs(tmp_path), name, NOBODY) for name in Runs(tmp_path).paths())
    assert row["outcome"].startswith("damaged") and file in row["outcome"] and "Error" not in row["outcome"]
    assert bool(row["changed"]) == opens


def test_a_run_that_is_put_back_from_a_backup_or_copied_shows_its_own_state(tmp_path):
    net = Network(tmp_path)
    link = joined(net, real_time=True)
    for number in range(4):
        link.hand_over(record(episode=number, flags=2))
        net.run(1)
        if number == 1:
            net.learner.journal.copy(
                shutil.copytree(net.folder.path, tmp_path / "copy", ignore=shutil.ignore_patterns("journal*"))
            ).close()
    net.kill_learner()
    Episodes(net.folder.path).discard(1)
    run, copy = (Runs(tmp_path).open(name) for name in ("run", "copy"))
    status = SimpleNamespace(run=run.id, host_id=host_id(), run_dir=str(net.folder.path))
    assert (run.overview(False)["episodes"], run.is_of(status), copy.is_of(status)) == (3, True, False)
    shutil.rmtree(net.folder.path)
    shutil.copytree(tmp_path / "copy", net.folder.path)
    assert run.overview(False)["episodes"] == 2
