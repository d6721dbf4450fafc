import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import khop
from conftest import GPU, HAS_GPU
from khop._base import devices, engine
from khop._data.columns import shards
from khop._loader.sources.placement import divide
from khop.cli import main
from support import edges, fields, random_graph, run_python, star

C = khop._C


@pytest.mark.parametrize("host", ["pinned", "staged"])
@pytest.mark.parametrize("cache", [0, 20, 1000, 2000, 4000], ids="{} bytes".format)
@pytest.mark.memcheck
def test_every_cache_size_gives_the_same_rows(device, host, cache):
    x, ids = torch.rand(100, 5), torch.randint(100, (300,))
    table = khop.Features(x, device, cache, scores=torch.rand(100), host=host)
    assert table[ids].device == device
    assert torch.equal(table[ids].cpu(), x[ids])
    assert torch.equal(table[ids.to(device)].cpu(), x[ids])
    assert table[[]].shape == (0, 5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.memcheck
def test_16_bit_tables_can_be_read_as_float32(kernel_device, dtype):
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).view(1024, 4, 16)
    table = khop.Features(x, kernel_device, "50kB", dtype=torch.float32)
    torch.testing.assert_close(table[range(1024)].cpu(), x.float(), atol=0, rtol=0, equal_nan=True)


def test_hit_rates_follow_the_scores(device):
    table = khop.Features(torch.zeros(4, 1), device, 8, scores=[0, 9, 1, 5])
    table[[1, 3, 3, 0]]
    assert table.hit_rates(reset=True) == {"cache": 0.75, "peers": 0, "host": 0.25}
    assert table.hit_rates() == {"cache": 0, "peers": 0, "host": 0}


def test_hit_rates_can_be_reset_after_a_first_use_in_inference_mode(device):
    table = khop.Features(torch.zeros(4, 1), device)
    with torch.inference_mode():
        table[[0]]
    assert [table.hit_rates(reset=True)["host"] for _ in range(2)] == [1, 0]


def test_inference_can_be_the_first_use_of_a_table_that_names_no_gpu_number(device):
    graph, x, model = random_graph(), torch.rand(300, 4), khop.nn.GraphSAGE(4, 4, 2, num_layers=2)
    expected = model(graph, x)
    data = khop.Dataset(graph, {"x": khop.Features(x, device.type, 100)})
    torch.testing.assert_close(khop.infer(model.to(device), data), expected)


def test_a_column_caches_the_nodes_of_highest_out_degree(device):
    table = khop.Features(torch.zeros(4, 1), device, 4)
    khop.Dataset(khop.Graph.from_edges(edges("2>0 2>1 3>0")), {"x": table})
    table[[2]]
    assert table.hit_rates()["cache"] == 1


def test_cache_order_is_never_visible_in_a_saved_or_pickled_table(device, tmp_path):
    x = torch.rand(300, 3)
    table = khop.Features(x, device, 600, scores=torch.rand(300))
    table[[0]]
    khop.Dataset(random_graph(), {"x": table}).save(tmp_path / "data")
    mapped = khop.open(tmp_path / "data").nodes["x"]
    for again in (
        khop.Features(mapped, device, 900, scores=torch.rand(300)),
        pickle.loads(pickle.dumps(table)),
    ):
        assert torch.equal(again[range(300)].cpu(), x)


def test_a_large_read_only_map_is_served(device, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(2_000_000, dtype=np.int32).reshape(-1, 100))
    table = khop.Features(np.load(tmp_path / "x.npy", mmap_mode="r"), device, "1MiB")
    assert table[[19_999, 0]][:, 1].tolist() == [1_999_901, 1]


def test_a_bad_id_raises_and_leaves_the_device_usable(device):
    table = khop.Features(torch.arange(5), device)
    for bad in (5, -1):
        with pytest.raises(IndexError, match=rf"ids\[1\] is {bad}, but there are 5 rows"):
            table[torch.tensor([0, bad], device=device)]
        with pytest.raises(IndexError, match="seeds"):
            khop.sample(star(4).to(device), torch.tensor([bad], device=device), [1])
    assert table[[4]].tolist() == [4]


@pytest.mark.parametrize(
    ("text", "size"), [("4GB", 4 * 10**9), ("1.5 KiB", 1536), ("7", 7), (9, 9)]
)
def test_sizes_are_decimal_or_binary_as_written(text, size):
    assert khop.Features([1], "cpu", text)._tiers.cache == size


@pytest.mark.parametrize(
    "options",
    [
        {"cache": "4G"},
        {"cache": -1},
        {"policy": "all"},
        {"device": "mps"},
        {"dtype": torch.int8},
        {"scores": [1]},
        {"cliques": [[0], [0]]},
    ],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        khop.Features(torch.ones(2, 2), **options)


def test_a_failed_lock_warns_once_and_falls_back_to_staging(monkeypatch):
    def refuse(*_):
        raise C.CudaError("cudaHostRegister failed")

    monkeypatch.setattr(C, "registered_table", refuse)
    monkeypatch.setattr("khop._data.columns.tiered.context", lambda device: None)
    table = khop.Features(torch.ones(1000, 1000), "cuda:0")
    with pytest.warns(UserWarning, match="staging buffers") as caught:
        assert table._tiers._host_tier(table._tiers.rows).staged
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("limit", "ranks", "shared", "staged"),
    [
        (10**9, 4, False, False),
        (8_000_000, 1, False, False),
        (7_999_999, 1, False, True),
        (8_000_000, 2, False, True),
        (8_000_000, 2, True, False),
    ],
)
def test_a_machines_ranks_together_lock_at_most_half_of_its_memory(
    limit, ranks, shared, staged, monkeypatch
):
    monkeypatch.setattr(C, "memory_limit", lambda: limit)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    monkeypatch.setattr(C, "registered_table", lambda _, rows: C.Table(rows))
    monkeypatch.setattr("khop._data.columns.tiered.context", lambda device: None)
    x = torch.ones(1000, 1000)
    table = khop.Features(x.share_memory_() if shared else x, "cuda:0")
    assert table._tiers._host_tier(table._tiers.rows).staged == staged


@pytest.mark.slow
def test_ranks_find_their_cliques_without_a_cpu_back_end_or_uuids(tmp_path):
    result = run_python(
        f"""
        import os, torch, torch.distributed as dist
        from khop import _C
        from khop._data.columns import shards
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        child = os.fork()
        rank = int(child == 0)
        dist.init_process_group("cuda:gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
        _C.gpu_topology = lambda: [[_C.GpuLink(a != b, a != b) for b in range(3)] for a in range(3)]
        torch.cuda.get_device_properties = lambda gpu: object()
        clique = shards.Clique.around(torch.device("cuda", 2 - rank), None)
        assert (clique.gpus, clique.ranks) == ([1, 2], [1, 0])
        os.environ["CUDA_VISIBLE_DEVICES"] = ["0,1,2", "3,4,5"][rank]
        assert shards.Clique.around(torch.device("cuda", rank), None).ranks == [rank]
        assert not child or os.waitpid(child, 0)[1] == 0
        """
    )
    assert result.returncode == 0, result.stderr


def test_compiling_traces_neither_the_stream_nor_the_allocators(monkeypatch):
    traced, graphs = [], []

    def current_stream(_):
        traced.append(torch.compiler.is_compiling())
        return SimpleNamespace(cuda_stream=0)

    def work():
        *_, allocate = engine.context(torch.device("meta", 0))
        return allocate(8)

    monkeypatch.setattr(torch.cuda, "current_stream", current_stream)
    monkeypatch.setattr(C, "Context", lambda *arguments: arguments)
    assert len(torch.compile(work, backend=lambda graph, _: graphs.append(graph) or graph)()) == 8
    assert (traced, graphs) == ([False], [])


def test_access_probability_matches_hand_worked_chances():
    graph = khop.Graph.from_edges(edges("1>0 2>0 3>0 4>0 5>1 6>1"), 8)
    chances = khop.access_probability(graph, [0, 7], [2, 1], batch_size=1)
    assert chances.tolist() == pytest.approx([0.5, *[0.25] * 4, 0.125, 0.125, 0.5], abs=1e-5)


def topology(count, nvlinks):
    pairs = {frozenset(pair) for pair in nvlinks}
    return [[C.GpuLink(a != b, {a, b} in pairs) for b in range(count)] for a in range(count)]


def test_cliques_follow_nvlink_and_not_peer_access():
    assert C.find_cliques(topology(4, [(0, 1), (2, 3)]), [0, 1, 2, 3]) == [[0, 1], [2, 3]]
    assert C.find_cliques(topology(3, []), [0, 1, 2]) == [[0], [1], [2]]
    cube = [(a, b) for a in range(8) for b in range(a) if a // 4 == b // 4 or a - b == 4]
    assert C.find_cliques(topology(8, cube), range(8)) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert C.find_cliques(topology(8, cube), [0, 4, 5, 6]) == [[4, 5, 6], [0]]


def test_cliques_can_be_given_by_hand_if_their_gpus_can_read_each_other():
    links = topology(4, [(0, 1)])
    assert shards.clique_of(1, [0, 1, 2], links, [[1, 2, 3]]) == [1, 2]
    assert shards.clique_of(0, [0, 1, 2], links, [[1, 2, 3]]) == [0]
    links[1][2] = C.GpuLink(False, False)
    with pytest.raises(ValueError, match="GPUs 1 and 2"):
        shards.clique_of(1, [0, 1, 2], links, [[1, 2]])


def test_shards_take_the_hottest_rows_in_turn():
    plan = C.plan_cache(torch.tensor([1, 5, 5, 0, 9, 2], dtype=torch.float64), 2, 2)
    assert [ids.tolist() for ids in plan.rows] == [[4, 2], [1, 5]]
    assert plan.slots.tolist() == [-1, 1, 2, -1, 0, 3]


def test_placement_serves_the_graph_first_then_small_columns_whole():
    assert divide(2000, 100, [500, 10]) == (True, [500, 10])
    assert divide(2000, 400, [5000, 10, 900]) == (True, [295, 10, 295])
    assert divide(2000, 1001, [5000]) == (False, [1000])


def test_a_graph_too_large_for_the_gpu_suggests_pinning(monkeypatch):
    monkeypatch.setattr(devices, "usable_device", lambda _: torch.device("cuda:0"))
    monkeypatch.setattr(devices, "free_bytes", lambda _: 2000)
    with pytest.raises(MemoryError, match=r"38.4 kB, but cuda:0 has 2.0 kB free.*\.pin\(\)"):
        random_graph().to("cuda")


@pytest.mark.skipif(HAS_GPU, reason="needs a machine without a GPU")
def test_without_a_gpu_the_error_gives_the_reason():
    with pytest.raises(RuntimeError, match="cannot use cuda: .*(driver|CUDA|device)"):
        khop.NodeLoader(star(2), [0], [1], batch_size=1, device="cuda")


@pytest.mark.parametrize("fetch", [None, []])
@pytest.mark.parametrize("host", [None, "pinned", "staged"])
def test_batches_and_outputs_equal_the_cpus_for_every_placement(device, host, fetch):
    graph, x = random_graph(5000, 50_000), torch.rand(5000, 64)
    column = x if host is None else khop.Features(x, device, "300kB", host=host)
    placed = graph.pin() if host == "staged" and device.type == "cuda" else graph
    options = {"batch_size": 100, "shuffle": True, "random_seed": 1, "fetch": fetch}
    plain = khop.NodeLoader(khop.Dataset(graph, {"x": x}), range(950), [5, 5], **options)
    ours = khop.NodeLoader(
        khop.Dataset(placed, {"x": column}), range(950), [5, 5], device=device, **options
    )
    model = khop.nn.GraphSAGE(64, 8, 3, num_layers=2)
    expected = [(batch, model(batch)) for batch in plain]
    model.to(device)
    for (batch, out), found in zip(expected, list(ours), strict=True):
        assert fields(found) == fields(batch)
        assert found.input_id.tolist() == batch.input_id.tolist()
        torch.testing.assert_close(model(found).cpu(), out)
        assert torch.equal(found.x.cpu(), batch.x)


@pytest.mark.parametrize("gpu", [pytest.param("cuda:0", marks=GPU)])
def test_a_slow_consumer_never_sees_a_batch_overwritten(gpu):
    x = torch.rand(5000, 64)
    data = khop.Dataset(random_graph(5000, 50_000), {"x": x})
    x, wrong = x.to(gpu), torch.zeros((), device=gpu)
    for batch in khop.NodeLoader(data, range(5000), [5, 5], batch_size=100, device=gpu):
        torch.cuda._sleep(5_000_000)
        wrong += (batch.x != x[batch.n_id]).sum()
    assert wrong == 0


@pytest.mark.parametrize("gpu", [pytest.param("cuda:0", marks=GPU)])
def test_later_epochs_reuse_the_first_ones_gpu_memory(gpu):
    data = khop.Dataset(random_graph(5000, 50_000), {"x": torch.rand(5000, 1024)})
    loader = khop.NodeLoader(data, range(5000), [-1], batch_size=5000, device=gpu)
    reserved = []
    for _ in range(12):
        size = sum(batch.x.nbytes for batch in loader)
        torch.cuda.synchronize(gpu)
        reserved.append(torch.cuda.memory_reserved(gpu))
    assert reserved[-1] - reserved[1] < 3 * size


@pytest.mark.parametrize("gpu", [pytest.param("cuda", marks=GPU)])
def test_the_train_command_names_its_placement(gpu, tmp_path, capsys):
    """Here, since the other tests of the commands need DuckDB, which a GPU machine may lack."""
    y = torch.arange(300) % 3
    khop.Dataset(random_graph(), {"x": torch.eye(3)[y], "y": y}).save(tmp_path / "data")
    arguments = ["train", tmp_path / "data", "--out", tmp_path / "run", "--device", gpu]
    assert main(list(map(str, arguments))) == 0
    assert "graph in GPU memory" in capsys.readouterr().out


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_shards_are_read_across_gpus_and_processes(tmp_path):
    x = torch.rand(1000, 8)
    table = khop.Features(x, "cuda:0", 8000, policy="shard", cliques=[[0, 1]])
    assert torch.equal(table[range(1000)].cpu(), x)
    assert table.hit_rates() == {"cache": 0.25, "peers": 0.25, "host": 0.5}
    result = run_python(
        f"""
        import os, torch, torch.distributed as dist, khop
        child = os.fork()
        rank = int(child == 0)
        dist.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
        x = torch.arange(8000.0).view(1000, 8)
        table = khop.Features(x, rank, 8000, policy="shard", cliques=[[0, 1]])
        assert torch.equal(table[range(1000)].cpu(), x) and table.hit_rates()["peers"] == 0.25
        dist.barrier()
        assert not child or os.waitpid(child, 0)[1] == 0
        """
    )
    assert result.returncode == 0, result.stderr
