"""The launch files. Without `launch`, only their text can be checked."""

import ast
import sys
from pathlib import Path

import pytest

from ros_offpolicy.cli.children import OUTER_LAUNCHER
from ros_offpolicy.core.settings import Settings

ROOT = Path(__file__).parents[2]
HELPER = ROOT / "ros_offpolicy_launch.py"
FILES = sorted(ROOT.glob("launch/*.launch.py"))


def nodes(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kind)]


@pytest.mark.parametrize("path", [HELPER, *FILES], ids=lambda path: path.name)
def test_they_need_nothing_from_a_virtual_environment(path):
    modules = [node.module for node in nodes(path, ast.ImportFrom)]
    modules += [alias.name for node in nodes(path, ast.Import) for alias in node.names]
    assert {module.split(".")[0] for module in modules} <= {*sys.stdlib_module_names, "launch", HELPER.stem}


def test_they_agree_with_the_package():
    shown = {name for path in FILES for node in nodes(path, ast.List) for name in ast.literal_eval(node)}
    about = ast.literal_eval(nodes(HELPER, ast.Dict)[0])
    assert about == {name: Settings.model_fields[name].description for name in (*shown, "namespace", "log_level")}
    assert f'"{OUTER_LAUNCHER}"' in HELPER.read_text()


@pytest.mark.processes
@pytest.mark.parametrize(
    ("arguments", "status"), [(["total_transitions:=150", "hyperparameters.gamma:=0.9"], 0), (["sed:=1"], 2)]
)
def test_the_launch_file(fleet, arguments, status):
    pytest.importorskip("launch_ros")
    words = fleet.words(run_dir=fleet.run_dir)
    output = fleet.spawn("ros2", "launch", ROOT / "launch/train.launch.py", *words, *arguments).finish(status)
    assert "did you mean 'seed'" in output if status else fleet.summary()["transitions"] >= 150
