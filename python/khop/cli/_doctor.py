"""`khop doctor`."""

import os
import platform
import re
import tempfile
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import cast

import torch
import typer

import khop
from khop._base import devices
from khop._base.engine import C

_PACKAGES = ("torch", "numpy", "scipy", "duckdb", "safetensors", "matplotlib", "typer", "rich")
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_NODES = 200


def doctor() -> None:
    """Show versions and hardware, and check that khop works here."""
    for name, value in _facts().items():
        print(f"{name:<12} {value}")
    failed = False
    checks = {"cpu": partial(_check_device, "cpu"), "import": partial(_check_import)}
    checks |= {gpu: partial(_check_gpu, gpu) for gpu in _gpus()}
    for name, check in checks.items():
        try:
            check()
            print(f"{name:<12} ok")
        except Exception as error:  # a broken installation can raise anything
            failed = True
            print(f"{name:<12} FAILED: {' '.join(str(error).split())}")
    raise typer.Exit(int(failed))


def _facts() -> dict[str, str]:
    return {
        "khop": khop.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: _version(name) for name in _PACKAGES},
        "threads": f"{torch.get_num_threads()} (cores available: {len(os.sched_getaffinity(0))})",
        "SIMD": f"{C.simd_level()} (available: {', '.join(C.simd_levels())})",
        "huge pages": _huge_pages(),
        "CUDA build": C.gpu_status().build or "none",
        "GPUs": ", ".join(map(torch.cuda.get_device_name, _gpus())) or f"none: {devices.problem()}",
    }


def _gpus() -> list[str]:
    return [] if devices.problem() else [f"cuda:{i}" for i in range(torch.cuda.device_count())]


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _huge_pages() -> str:
    mode = re.search(r"\[(\w+)\]", _HUGE_PAGES.read_text()) if _HUGE_PAGES.exists() else None
    if mode and mode[1] != "never":
        return f"on ({mode[1]})"
    return "off; large graphs sample faster with transparent huge pages set to madvise"


def _check_device(device: str) -> None:
    generator = torch.Generator().manual_seed(0)
    edges = torch.randint(_NODES, (2, 10 * _NODES), generator=generator)
    x = torch.randn(_NODES, 37, generator=generator)
    graph = khop.Graph.from_edges(edges, _NODES).to(device)
    for check in (_check_loading, _check_aggregation):
        check(graph, edges.to(device), x.to(device))


def _check_gpu(device: str) -> None:
    """Both forms of the kernels, against the CPU and so against each other."""
    expected, chosen = _results("cpu"), C.gpu_kernels()
    try:
        for form in ("plain", "warp"):
            C.set_gpu_kernels(form)
            try:
                torch.testing.assert_close(_results(device), expected, atol=1e-3, rtol=1e-3)
                _check_device(device)
            except (AssertionError, RuntimeError) as error:
                advice = "; the plain ones pass, so set KHOP_GPU_KERNELS=plain" * (form == "warp")
                raise RuntimeError(f"the {form} kernels fail{advice}: {error}") from error
    finally:
        C.set_gpu_kernels(chosen)


def _results(device: str) -> dict[str, torch.Tensor]:
    """What each kernel that has two forms gives, on a graph with a hub."""
    generator = torch.Generator().manual_seed(0)
    edges = torch.randint(_NODES, (2, 30 * _NODES), generator=generator)
    edges[1, ::2] = 0
    times = torch.arange(edges.shape[1]) % 100
    whole = khop.Graph.from_edges(
        edges, _NODES, weight=(times % 7).float(), time=times, node_time=times[:_NODES]
    )
    graph, seeds = whole.to(device), torch.arange(50)
    draw = partial(khop.sample, graph, seeds, [9, 3], random_seed=0)
    samples = {
        "uniform": draw(),
        "weighted": draw(weighted=True, exclude=torch.arange(0, 600, 2)),
        "timed": draw(seed_time=torch.full_like(seeds, 80)),
    }
    found = {f"{name} sample": cast(torch.Tensor, drawn.e_id) for name, drawn in samples.items()}
    for width in (3, 64):
        rows = torch.randn(_NODES, width, generator=generator)
        x = rows.to(device)
        scores = khop.ops.sddmm(graph, x, x, "dot") / width
        found |= {
            f"gather of {width}": khop.Features(rows, device, rows.nbytes // 2)[edges[0]],
            f"mean of {width}": khop.ops.spmm(graph, x, "mean"),
            f"max of {width}": khop.ops.spmm(graph, x, "max"),
            f"dot of {width}": scores,
            f"softmax of {width}": khop.ops.edge_softmax(graph, scores).log(),
        }
    return {name: values.cpu() for name, values in found.items()}


def _check_loading(graph: khop.Graph, edges: torch.Tensor, x: torch.Tensor) -> None:
    data = khop.Dataset(graph, {"x": x})
    degrees = torch.bincount(edges[1], minlength=_NODES)
    for batch in khop.NodeLoader(data, torch.arange(_NODES), [4], batch_size=64, random_seed=0):
        drawn = torch.bincount(batch.edge_index[1], minlength=batch.batch_size)
        torch.testing.assert_close(drawn, degrees[batch.input_id].clamp(max=4))
        torch.testing.assert_close(batch.n_id[batch.edge_index], edges[:, batch.e_id])
        torch.testing.assert_close(batch.x, x[batch.n_id])


def _check_aggregation(graph: khop.Graph, edges: torch.Tensor, x: torch.Tensor) -> None:
    x.requires_grad_()
    found = khop.ops.spmm(graph, x)
    expected = torch.zeros_like(x).index_add(0, edges[1], x[edges[0]])
    gradients = [torch.autograd.grad(out, x, x.detach()) for out in (found, expected)]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def _check_import() -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "edges.csv")
        table.write_text("source,target\na,b\nc,b\n")
        data = khop.import_tables(Path(folder, "dataset"), table, source="source", target="target")
        torch.testing.assert_close(data.graph.in_degrees(), torch.tensor([0, 2, 0]))
