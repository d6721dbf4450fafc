"""The order and the reporting of scripts/gpu-check, with stand-ins for Python and the build."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

STAND_IN = """#!/usr/bin/env bash
echo "$* $PYTHONPATH" >> calls
[[ $* != *test_faults* ]] || kill -SEGV $$
[[ $* != *test_hangs* ]] || exec sleep 60
[[ $* != *test_none* ]] || exit 5
[[ $1 != -c ]] || exit ${NO_GPU:-0}
"""


@pytest.fixture
def check(tmp_path):
    files = [f"tests/python/test_{name}.py" for name in ("faults", "hangs", "none", "passes")]
    for name in (
        *files,
        "python/khop/__init__.py",
        "build/gpu-check/bindings/_C.1.so",
        "scripts/python",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(STAND_IN if name == "scripts/python" else "device")
    (tmp_path / "scripts/python").chmod(0o755)
    script = shutil.copy(Path(__file__).parents[2] / "scripts/gpu-check", tmp_path / "scripts")
    usual = {
        "PATH": os.environ["PATH"],
        "PYTHON": "scripts/python",
        "PYTHONPATH": "wheels",
        "LIMIT": "2",
    }
    return lambda *steps, **more: subprocess.run(
        [script, *steps], env=usual | more, capture_output=True, text=True
    )


def test_it_goes_on_after_a_fault_and_a_hang_and_ends_with_them(check, tmp_path):
    done = check("tests")
    assert done.returncode == 1
    assert "| tests-test_passes | passed" in done.stdout
    last = [line.split(":")[0] for line in done.stdout.split("\n\n")[-1].splitlines()]
    assert last == ["tests-test_faults FAILED with status 139", "tests-test_hangs RAN OUT of time"]
    assert all(
        call.endswith("package:wheels") for call in (tmp_path / "calls").read_text().splitlines()
    )


def test_it_runs_chosen_files_and_never_passes_without_a_gpu(check):
    one = {"FILES": "tests/python/test_passes.py"}
    assert [check("tests", **one, NO_GPU=status).returncode for status in "01"] == [0, 1]
    assert check("test").returncode == 2
