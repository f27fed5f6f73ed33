"""The scripts in examples/ run as they are, with no account."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
LAST_LINES = {
    "microscopy.py": "right in 100%",
    "robotics.py": "learned",
    "single_cell.py": "100% of the types",
    "weather.py": "beats persistence",
}


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example_runs(script, tmp_path):
    if "import torch" in script.read_text() and not find_spec("torch"):
        pytest.skip("it needs torch")

    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert LAST_LINES[script.name] in done.stdout.splitlines()[-1]
    assert not list(tmp_path.iterdir())
