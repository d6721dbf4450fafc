"""The code of the manual runs, a page at a time, in an empty folder beside examples/.

`python` and `sh` blocks run, and a block with a title is written to the file of that name. `text`
is output or a picture. `console` holds the commands that set up or check a checkout.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ranks import LOOPBACK

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
PAGES = {
    str(page.relative_to(ROOT)): BLOCK.findall(page.read_text())
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}


def runnable():
    for page, blocks in PAGES.items():
        if kinds := {kind for kind, _, _ in blocks} & {"python", "sh"}:
            yield pytest.param(page, marks=[pytest.mark.slow] * ("sh" in kinds))


def run_shell(code):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command, settings = ["bash", "-euo", "pipefail", "-c", code], LOOPBACK | {"PATH": path}
    with subprocess.Popen(command, env=settings, start_new_session=True) as shell:
        try:
            assert shell.wait(timeout=600) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # a server that a failure has left behind


@pytest.mark.usefixtures("scratch_folder")
@pytest.mark.parametrize("page", list(runnable()))
def test_the_code_on_a_page_runs(page, port):
    Path("examples").symlink_to(ROOT / "examples")
    names = {"__name__": "manual"}
    for kind, title, code in PAGES[page]:
        if title:
            Path(title).write_text(code)
        elif kind == "python":
            exec(code, names)
        elif kind == "sh":
            run_shell(re.sub(r"\b(8000|29500)\b", str(port), code))


def test_no_block_escapes_being_run():
    for page, blocks in PAGES.items():
        for kind, title, code in blocks:
            assert title or kind in ("python", "sh", "text", "console"), page
            if kind == "console":
                assert all(line.startswith(("make ", "cmake ")) for line in code.splitlines())
