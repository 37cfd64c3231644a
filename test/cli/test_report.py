import numpy as np
from matplotlib.figure import Figure

from ros_offpolicy import write_transitions
from ros_offpolicy.cli import report


def test_runs_that_differ_only_in_seed_are_one_band_and_the_longer_goes_on(tmp_path):
    runs = []
    for seed, more in enumerate(({}, {}, {"algorithm": "td3"})):
        count = 9 if seed else 3
        arrays = dict.fromkeys(("observation", "action", "next_observation", "truncated"), np.zeros((count, 1)))
        arrays |= {"reward": np.full(count, 2.0 * seed), "terminated": np.ones(count)}
        write_transitions(tmp_path / str(seed), arrays, {"env": "support.tasks:Copy", "seed": seed, **more})
        runs.append(report.ReportedRun(str(tmp_path / str(seed))))
    report._returns(axes := Figure().subplots(), runs, 0)
    (band,), (lines, labels) = axes.collections, axes.get_legend_handles_labels()
    assert set(band.get_paths()[0].vertices[:, 1]) == {0, 2} and "2 seeds" in labels[0]
    assert [set(line.get_ydata()) for line in lines] == [{1}, {4}]
    assert any(tuple(line.get_xydata()[-1]) == (9, 2) for line in axes.lines)


def test_a_dozen_episodes_show_in_the_success_panel_and_a_discarded_one_nowhere(tmp_path):
    arrays = dict.fromkeys(("observation", "action", "next_observation", "truncated"), np.zeros((13, 1)))
    number = np.arange(13)
    arrays |= {"reward": 1000.0 * (number == 12), "terminated": np.ones(13), "success": number % 3 == 0}
    write_transitions(tmp_path / "run", arrays | {"discarded": number == 12}, {"env": "support.tasks:Copy"})
    run = report.ReportedRun(str(tmp_path / "run"))
    report._rates(axes := Figure().subplots(), [run])
    (line,) = axes.lines
    assert list(line.get_xdata()) == list(range(1, 13)) and line.get_ydata()[-1] == 100 * (4 / 12)
    assert run.episodes[:, 2].tolist() == [0] * 12
