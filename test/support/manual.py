"""The blocks of code in the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    (page, *block)
    for page in PAGES
    for block in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
]
FILES = {name[1]: text for _, _, text in BLOCKS if (name := re.match(r"# (\w+\.(py|yaml))\n", text))}


def commands(page):
    lines = [line for where, _, text in BLOCKS if where == page for line in text.splitlines()]
    return [line for line in lines if line.startswith("ros-offpolicy ")]


def scripts(page):
    return [text for where, kind, text in BLOCKS if (where, kind) == (page, "python") and text not in FILES.values()]
