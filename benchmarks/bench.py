"""Times khop beside PyG and DGL, checks its results, and writes speed.md and speed.svg."""

import re
from pathlib import Path

import matplotlib
import numpy as np
import systems
import torch
import workload as w
from matplotlib.figure import Figure
from systems import STAGES, Figures, faster_peer, speed_up

Results = dict[str, dict[str, Figures]]  # by stage and system


def machine() -> str:
    text = Path("/proc/cpuinfo").read_text()
    facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", text, re.MULTILINE))
    kind = f"family {facts.get('cpu family')}, model {facts.get('model')}"
    return f"{torch.get_num_threads()} threads of {facts.get('model name')} ({kind})"


def short(ms: float | None) -> str:
    return "" if ms is None else f"{ms:,.0f}" if ms >= 100 else f"{ms:.1f}"


def table_row(stage: str, figures: dict[str, Figures]) -> str:
    ours, peers = figures["khop"], (figures.get(peer) for peer in systems.PEERS)
    times = ours.ms, ours.limit, *(peer and peer.ms for peer in peers)
    rest = speed_up(figures), ours.gib, faster_peer(figures).gib
    cells = [STAGES[stage].title, *map(short, times), *(f"{value:.1f}" for value in rest)]
    return f"| {' | '.join(cells)} |"


def table(results: Results, runs: int) -> str:
    which = "one round" if runs == 1 else f"the round with the median ratio of {runs}"
    return "\n".join(
        [
            "# Speed\n",
            f"Milliseconds and peak GiB on {machine()}, from {which}.",
            "`make bench` writes this page, by [this method](benchmarks.md#speed).\n",
            "| Stage | khop | Limit | PyG | DGL | Over the faster peer | khop's GiB | Its GiB |",
            "|---" * 8 + "|",
            *(table_row(stage, figures) for stage, figures in results.items()),
            "\n![khop's speed over the faster peer, for each stage](speed.svg)\n",
        ]
    )


def draw_chart(results: Results, path: Path) -> None:
    ratios = {STAGES[stage].title: speed_up(figures) for stage, figures in results.items()}
    figure = Figure((7.5, 0.8 + 0.27 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt=" %.1f")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set(xlabel="Times as fast as the faster of PyG and DGL", xmargin=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "khop"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = w.parser(__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--runs", type=int, default=1, help="rounds, of which the median counts")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"there is no stage {min(unknown)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    folder = options.graph or systems.CACHE / f"graph-{options.scale}"
    if not options.graph and not (folder / f"{w.NAMES[-1]}.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        made = w.arrays(options)
        for name in w.NAMES:
            np.save(folder / name, made.pop(name).numpy())
    has_bfloat16 = re.search(r"\b(avx512_)?bf16\b", Path("/proc/cpuinfo").read_text())
    results = {}
    for stage in options.stages or [s for s in STAGES if s != "bf16" or has_bfloat16]:
        flags = f"--graph={folder}", f"--scale={options.scale}"
        rounds = sorted((systems.compare(stage, *flags) for _ in range(options.runs)), key=speed_up)
        results[stage] = rounds[(options.runs - 1) // 2]
        print(table_row(stage, results[stage]), flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "speed.md").write_text(table(results, options.runs))
    draw_chart(results, options.out / "speed.svg")
    print(f"Wrote speed.md and speed.svg in {options.out}")


if __name__ == "__main__":
    main()
