"""An import that fails or is killed loses nothing."""

import fcntl
import os
import resource
from pathlib import Path

import numpy as np
import pytest

import khop
from imported import PATH, edges_of, load, write
from support import run_python

pytest.importorskip("duckdb")

pytestmark = pytest.mark.usefixtures("scratch_folder")


def test_a_failed_import_loses_nothing():
    load()
    with pytest.raises(ValueError, match="missing value"):
        load("1,2\n3,\n")
    with pytest.raises(ValueError, match="is inside data"):
        khop.import_tables("data", write("data/mine.csv", "1,2\n"))
    with pytest.raises(FileExistsError, match="not a khop dataset"):
        khop.import_tables(Path(write("mine/e.csv", "1,2\n")).parent, "e.csv")
    assert (edges_of(khop.open("data")), os.listdir("mine")) == (PATH, ["e.csv"])


def test_an_import_that_cannot_write_leaves_the_dataset_whole():
    load()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 22, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            load(features=np.zeros((4, 1 << 19), np.float32))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (edges_of(khop.open("data")), sorted(os.listdir())) == (PATH, ["data", "e.csv"])


@pytest.mark.slow
def test_an_import_killed_while_it_writes_leaves_the_dataset_whole():
    load()
    write("other.csv", "7,8\n")
    result = run_python(
        """
        import os, signal, khop
        khop._data.storage.write_tensor = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        khop.import_tables("data", "other.csv")
        """
    )
    assert (result.returncode, edges_of(khop.open("data"))) == (-9, PATH)
    load()
    assert sorted(os.listdir()) == ["data", "e.csv", "other.csv"]


def test_a_killed_imports_scratch_folder_is_cleared_but_not_a_running_ones():
    write(".data.import-killed/spill", "x")
    running = os.open(Path(write(".data.import-running/spill", "x")).parent, os.O_RDONLY)
    fcntl.flock(running, fcntl.LOCK_EX)
    load()
    os.close(running)
    assert sorted(os.listdir()) == [".data.import-running", "data", "e.csv"]
