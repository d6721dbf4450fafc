import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import textwrap
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import safetensors.torch
import torch

import khop
from conftest import GPU
from khop._data.partitions import store
from ranks import HERE, LOOPBACK, run_ranks, torchrun
from support import fields, random_graph

EXAMPLES = HERE.parents[1] / "examples"


@pytest.mark.parametrize("ranks", [1, 3, 4])
@pytest.mark.slow
def test_partitions_give_the_bits_of_the_whole_dataset(ranks, tmp_path, port):
    run_ranks(ranks, "rank_checks.py", "healthy", tmp_path, port)


@pytest.mark.parametrize("ranks", [pytest.param(count, marks=GPU) for count in (1, 2)])
def test_a_gpu_samples_partitions_to_the_same_bits(ranks, tmp_path, port):
    run_ranks(ranks, "rank_checks.py", "on_a_gpu", tmp_path, port)


@pytest.mark.parametrize("fault", ["killed", "frozen"])
@pytest.mark.slow
def test_a_lost_peer_gives_an_error_that_says_what_was_awaited(fault, tmp_path, port):
    run_ranks(2, "rank_checks.py", fault, tmp_path, port, awaited=1)


@pytest.mark.parametrize("launcher", ["torchrun", "spawn"])
@pytest.mark.slow
def test_the_ddp_example_learns(launcher, port):
    script = EXAMPLES / "ddp.py"
    command = (
        torchrun(port, script, "--policy", "replicate")
        if launcher == "torchrun"
        else [sys.executable, script, "--spawn", "2"]
    )
    done = subprocess.run(command, env=LOOPBACK, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split("2 ranks: accuracy ")[1]) > 0.95


@pytest.mark.slow
def test_no_thread_of_an_exchange_lives_on_into_the_interpreters_end(tmp_path, port):
    """Such a thread aborts the process if it is late in letting go of its tensors."""
    script = tmp_path / "rank.py"
    program = """
        import atexit, os, time

        def threads():
            return set(os.listdir("/proc/self/task"))

        @atexit.register  # first, so that it runs last
        def check():
            time.sleep(1)  # a thread that was joined is still listed for a moment
            os._exit(len(its_threads & threads()) if its_threads else 99)

        import khop

        khop.distributed.init()
        before = threads()
        kept = khop._base.group.Channel()
        kept.any(True, "a vote")
        its_threads = threads() - before
    """
    script.write_text(textwrap.dedent(program))
    assert subprocess.run(torchrun(port, script), env=LOOPBACK, timeout=300).returncode == 0


def children_of(process):
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]


@pytest.mark.slow
def test_a_rank_killed_mid_epoch_restarts_and_ends_with_the_same_weights(
    tmp_path, monkeypatch, port
):
    monkeypatch.syspath_prepend(EXAMPLES)
    data = __import__("synthetic").academic(1000)
    owners = [torch.arange(count) % 2 for count in data.graph._structure.node_counts]
    store.write_partitions(
        tmp_path / "parts", data._contents(), 2, owners, lambda _: [torch.arange(0)] * 4, {}
    )
    flags = [
        "--model",
        "rgat",
        "--hidden",
        "8",
        "--fanouts",
        "3,3",
        "--batch-size",
        "32",
        "--epochs",
        "4",
    ]
    printed = {}
    for name in ("calm", "disturbed"):
        command = torchrun(
            port,
            "--max-restarts",
            1,
            "-m",
            "khop.cli",
            "train",
            tmp_path / "parts",
            "--out",
            tmp_path / name,
            *flags,
        )
        with subprocess.Popen(command, env=LOOPBACK, stdout=subprocess.PIPE, text=True) as launcher:
            assert any(line.startswith("epoch 1/4") for line in launcher.stdout)
            if name == "disturbed":
                os.kill(children_of(launcher)[-1], signal.SIGKILL)
            printed[name] = launcher.stdout.read()
        assert launcher.returncode == 0
    assert "Resuming after epoch" in printed["disturbed"]
    calm, disturbed = (
        safetensors.torch.load_file(tmp_path / n / "model.safetensors") for n in printed
    )
    torch.testing.assert_close(calm, disturbed, atol=0, rtol=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["calm", "disturbed", "parts"]


def test_partitions_of_different_runs_are_not_mixed(tmp_path):
    data = khop.Dataset(random_graph())
    for name in "ab":
        store.write_partitions(
            tmp_path / name,
            data._contents(),
            1,
            [torch.zeros(300)],
            lambda _: [torch.arange(0)],
            {},
        )
    (tmp_path / "a" / "partitions.json").replace(tmp_path / "b" / "partitions.json")
    with pytest.raises(ValueError, match="its id is"):
        khop.open(tmp_path / "b")


def test_a_mapped_dataset_travels_by_path_and_any_other_as_one_shared_copy(tmp_path):
    x = torch.rand(300, 500)
    khop.Dataset(random_graph(), {"x": x}).save(tmp_path / "data")
    message = ForkingPickler.dumps(khop.open(tmp_path / "data"))
    assert len(message) < 3000
    assert b"nodes0-column0.npy" in bytes(message)
    assert torch.equal(pickle.loads(message).nodes["x"], x)

    address, data = x.data_ptr(), khop.Dataset(random_graph(), {"x": x})
    first, second = (pickle.loads(ForkingPickler.dumps(data)).nodes["x"] for _ in range(2))
    assert first.is_shared()
    assert first.data_ptr() == second.data_ptr() != address == x.data_ptr()


def next_epoch(loader, pipe):
    pipe.send([(fields(batch), batch.x.tolist(), batch.s.to_dense().tolist()) for batch in loader])


@pytest.mark.slow
def test_a_loader_crosses_spawn_and_goes_on_with_its_next_epoch():
    x = torch.rand(300, 2)
    data = khop.Dataset(random_graph(), {"x": khop.Features(x, "cpu", 80), "s": x.to_sparse_csr()})
    loader = khop.LinkLoader(data, torch.randint(300, (2, 20)), [2], batch_size=8, shuffle=True)
    list(loader)
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(target=next_epoch, args=(loader, theirs))
    child.start()
    theirs.close()
    found = ours.recv()
    child.join()
    assert found == [(fields(b), x[b.n_id].tolist(), x[b.n_id].tolist()) for b in loader]
