"""What each rank of a whole job checks: cluster_checks.py CHECK FOLDER. See test_cluster.py."""

import json
import os
import signal
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest
import torch
import torch.distributed as dist

import khop
from rank_checks import everything


def every_task():
    """A run on partitions scores and predicts as one on the whole dataset does."""
    khop.distributed.init()
    for name, (settings, asked) in json.loads(Path("jobs.json").read_text()).items():
        found = []
        for data in (name, f"{name}-parts"):
            metrics = khop.fit(data, f"{data}-run", hidden=8, epochs=2, batch_size=64, **settings)
            dist.barrier()
            said = pd.DataFrame(khop.predict(f"{data}-run", **asked))
            found.append((metrics[f"test_{metrics['chosen_by']}"], said))
        (whole, expected), (parts, said) = found
        assert parts == pytest.approx(whole, abs=1e-3), name
        pd.testing.assert_frame_equal(said, expected, atol=1e-3, obj=name)
    assert (
        khop.fit("nodes-parts", "local", hidden=8, epochs=30, local_seeds=True)["test_accuracy"]
        > 0.9
    )
    with pytest.raises(ValueError, match="local_seeds=True` is for node labels or examples"):
        khop.fit("links-parts", "refused", local_seeds=True)


def as_trainer(servers):
    khop.distributed.init(servers=servers)
    if khop.distributed.is_server():
        khop.distributed.serve("parts")
        sys.exit()
    return khop.distributed.connect()


def same_batches(servers):
    data, whole = as_trainer(servers), khop.open("data")
    seeds, times = (
        {"paper": torch.arange(33), "author": [3, 3]},
        {"paper": [5] * 33, "author": [2, 9]},
    )
    for options in (
        {},
        {"replace": True, "fetch": ["x"]},
        {"seed_time": times, "temporal": "last"},
    ):
        options |= {"batch_size": 4, "shuffle": True, "random_seed": 1, "distributed": True}
        loaders = [khop.NodeLoader(own, seeds, [3, 2], **options) for own in (data, whole)]
        for loader in loaders:
            next(iter(loader))  # a pass that is abandoned leaves answers on their way
        if "fetch" in options:
            found, expected = ([b.x["paper"].tolist() for b in loader] for loader in loaders)
        else:
            found, expected = ([*map(everything, loader)] for loader in loaders)
        assert found == expected
    torch.manual_seed(0)
    model = khop.nn.RGAT({"paper": 6}, 8, 3, 2, graph=whole.graph)
    torch.testing.assert_close(khop.infer(model, data), khop.infer(model, whole))
    with pytest.raises(ValueError, match="batches of a NodeLoader, and no others"):
        khop.LinkLoader(data, {("paper", "cites", "paper"): [[0], [1]]}, [2], batch_size=1)


def one_server():
    same_batches(1)


def two_servers():
    same_batches(2)


def dead_server():
    if os.environ["RANK"] == "2":
        Path("server").write_text(str(os.getpid()))
    loader = khop.NodeLoader(as_trainer(2), {"paper": torch.arange(40)}, [2], batch_size=1)
    next(iter(loader))
    os.kill(int(Path("server").read_text()), signal.SIGKILL)
    with pytest.raises(ConnectionError, match=r"server 1 \(rank 2\) died"):
        list(loader)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.chdir(sys.argv[2])
    globals()[sys.argv[1]]()
