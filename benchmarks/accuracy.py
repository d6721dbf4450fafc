"""The test scores of `khop train` on public jobs, beside its baselines, as a Markdown table.

    python benchmarks/accuracy.py [JOB ...] [--seeds N] [--parts N] [--flags='--model sage']

A model's score is worked out here, from the file that `khop predict` writes. The baselines' scores
are those of metrics.json. The data is read from KHOP_TEST_DATA (default: ../shared/data).
"""

import argparse
import contextlib
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time

from jobs import JOBS, khop


def train(parts: int, flags: list[object]) -> None:
    if parts == 1:
        return khop("train", "data", "--out", "run", *flags)
    khop("partition", "data", "--parts", parts, "--out", "parts")
    ranks = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node",
        parts,
    ]
    command = [
        *ranks,
        "--local-addr",
        "127.0.0.1",
        "-m",
        "khop.cli",
        "train",
        "parts",
        "--out",
        "run",
    ]
    subprocess.run([*map(str, command + flags)], check=True, stdout=sys.stderr)


def measure(name: str, seeds: int, parts: int, flags: list[str]) -> str:
    job, scores, seconds, baselines = JOBS[name](), [], [], []
    for seed in range(seeds):
        start = time.perf_counter()
        train(parts, ["--seed", seed, *job.flags, *flags])
        seconds.append(time.perf_counter() - start)
        scores.append(job.score())
        with open("run/metrics.json") as file:
            baselines.append(json.load(file)["baseline_scores"])
        print(f"{name}, seed {seed}: {scores[-1]:.4f} in {seconds[-1]:.0f} s", flush=True)
    means = {rule: statistics.mean(b[rule][job.metric] for b in baselines) for rule in baselines[0]}
    rules = ", ".join(f"`{rule}` {score:.3f}" for rule, score in means.items())
    spread = f" ({min(scores):.3f} to {max(scores):.3f})" * (seeds > 1)
    cells = job.title, f"`{job.metric}`", f"{statistics.mean(scores):.3f}{spread}", rules
    return f"| {' | '.join(cells)} | {max(seconds):.0f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--parts", type=int, default=1, help="partitions, with a rank for each")
    parser.add_argument("--flags", default="", help="more flags for khop train")
    options = parser.parse_args()
    print("| Job | Measure | khop | Baselines | Seconds, at most |\n|---|---|---|---|---|")
    for name in options.jobs or JOBS:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            os.chdir(folder)
            row = measure(name, options.seeds, options.parts, shlex.split(options.flags))
        print(row, flush=True)
