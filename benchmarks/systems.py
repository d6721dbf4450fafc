"""Installs the peers, and runs one stage of one system in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "khop-bench")
# Each is tied to one torch release, so each has an environment.
PEERS = {
    "pyg": "pytorch_geometric=2.7.0 pyg-lib=0.4.0=cpu* pytorch=2.7.1=cpu_mkl* scipy "
    "fastapi uvicorn httptools",
    "dgl": "dgl=2.3.0=py311* pytorch=2.3.1=cpu_mkl* numpy<2 torchdata<0.8",
}
# These spare the tensors that torch allocates their page faults, which halves a peer's step.
TUNED_ALLOCATOR = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
}


class Stage(NamedTuple):
    title: str
    peers: tuple[str, ...]


STAGES = {
    "sample": Stage("Sample", ("pyg", "dgl")),
    "weighted": Stage("Sample by weight", ("pyg", "dgl")),
    "temporal": Stage("Sample by time", ("pyg",)),
    "labor": Stage("Sample with LABOR", ("dgl",)),
    "walk": Stage("node2vec walks", ("dgl",)),
    "link": Stage("Sample around links", ("pyg", "dgl")),
    "load": Stage("Sample and gather", ("pyg", "dgl")),
    "train": Stage("GraphSAGE step", ("pyg", "dgl")),
    "bf16": Stage("GraphSAGE step in bfloat16", ("dgl",)),
    "gat": Stage("GAT step", ("dgl",)),
    "rgat": Stage("R-GAT step", ("dgl",)),
    "spmm": Stage("Sum over the whole graph", ("dgl",)),
    "infer": Stage("Inference on the whole graph", ("dgl",)),
}


class Figures(NamedTuple):
    ms: float
    gib: float  # the process's peak, with its graph
    limit: float | None


def python_of(system: str) -> Path:
    if system == "khop":
        return Path(sys.executable)
    python = CACHE / system / "bin" / "python"
    if not python.exists():
        print(f"Installing {system} from conda-forge into {CACHE / system}", flush=True)
        where = ["--prefix", CACHE / system, "--override-channels", "--channel", "conda-forge"]
        packages = ["python=3.11", *PEERS[system].split()]
        subprocess.run(["micromamba", "create", "--yes", "--quiet", *where, *packages], check=True)
    return python


def measure(system: str, stage: str, *flags: str) -> Figures:
    """The peers get the tuned allocator, and khop runs as installed."""
    script = Path(__file__).with_name(f"stages_{system}.py")
    settings = {} if system == "khop" else TUNED_ALLOCATOR | {"DGLBACKEND": "pytorch"}
    command = [python_of(system), script, stage, *flags]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if run.returncode:
        sys.exit(f"{system} failed in the stage {stage} (status {run.returncode}):\n{run.stderr}")
    return Figures(**json.loads(run.stdout.splitlines()[-1]))


def compare(stage: str, *flags: str) -> dict[str, Figures]:
    return {system: measure(system, stage, *flags) for system in ("khop", *STAGES[stage].peers)}


def faster_peer(figures: dict[str, Figures]) -> Figures:
    return min(figures[peer] for peer in PEERS if peer in figures)


def speed_up(figures: dict[str, Figures]) -> float:
    return faster_peer(figures).ms / figures["khop"].ms
