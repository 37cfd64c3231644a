"""What installing the package brings, and what it must leave alone."""

import ast
import re
import runpy
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from ros_offpolicy import Failure, __version__
from ros_offpolicy.core import imports

from support.manual import BLOCKS, ROOT

MANIFEST = ElementTree.parse(ROOT / "package.xml")
KEYS = {"cv2": "python3-opencv", "PIL": "python3-pil", "tf2_ros": "tf2_ros_py"}
"""The rosdep keys that are neither a module's name nor `python3-` and that name."""
ONLY_FROM_PIP = {
    "lerobot",
    "websockets",
    *("av", "backports", "gymnasium", "huggingface_hub", "lz4", "mcap", "minari", "mujoco", "onnx", "onnxruntime"),
    *("fastapi", "nicegui", "starlette", "uvicorn"),
    *("pyarrow", "rosbags", "safetensors", "sb3_contrib", "stable_baselines3", "torch", "zstandard"),
}
"""rosdep has no apt package for these that serves on both Ubuntu 22.04 and 24.04."""


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            yield from (name.partition(".")[0] for name in names)


def test_package_xml_lists_all_that_is_imported():
    sources = [*ROOT.glob("ros_offpolicy/**/*.py"), *ROOT.glob("launch/*.py"), ROOT / "ros_offpolicy_launch.py"]
    modules = {name for path in sources for name in imported_by(path) if not name.startswith("ros_offpolicy")}
    modules -= {*sys.stdlib_module_names, "compression", *ONLY_FROM_PIP}
    listed = {entry.text for entry in MANIFEST.iter("exec_depend")}
    assert {name for name in modules if not {name, f"python3-{name}", KEYS.get(name)} & listed} == set()


def test_there_is_one_version(monkeypatch):
    stated = {}
    monkeypatch.setattr("setuptools.setup", stated.update)
    runpy.run_path(str(ROOT / "setup.py"))
    assert stated["version"] == MANIFEST.findtext("version") == __version__


def test_the_workspace_steps_keep_numpy_1():
    (steps,) = (text for page, _, text in BLOCKS if page.name == "README.md" and "colcon build" in text)
    assert re.search(r'^pip install .*ros_offpolicy.* "numpy<2"', steps, re.MULTILINE)


@pytest.mark.parametrize(("version", "kept"), [("1.21.5", True), ("1.26.4", True), ("2.3.5", False)])
def test_make_and_the_advice_to_install_an_extra_keep_the_numpy_1_of_a_sourced_ros(
    tmp_path, monkeypatch, version, kept
):
    (tmp_path / "numpy.py").write_text(f"__version__ = '{version}'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    make = ["make", "--dry-run", "ROS_DISTRO=jazzy", f"PYTHON={sys.executable}", f"VENV={tmp_path}", "train"]
    steps = subprocess.check_output(make, cwd=ROOT, text=True).splitlines()
    writing, installing = (step for step in steps if f"{tmp_path}/constraints.txt" in step)
    subprocess.run(writing, shell=True, cwd=ROOT, check=True)
    pins = (tmp_path / "constraints.txt").read_text()
    assert "pip" in installing and "torch==" in pins and ("numpy<2" in pins, "numpy==2" in pins) == (kept, not kept)

    monkeypatch.setattr(np, "__version__", version)
    monkeypatch.setattr(imports, "installed", lambda _: False)
    with pytest.raises(Failure, match=r'pip install "\.\[data\]"') as advice:
        imports.require("data")
    assert ("numpy<2" in str(advice.value)) == kept
