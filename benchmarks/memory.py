"""Peak anonymous memory (RssAnon) over its level after loading, in training and in inference."""

import re
import threading
from collections.abc import Callable
from pathlib import Path

import workload as w

import khop


def anonymous_gib() -> float:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**20


def peak_gib(work: Callable[[], object]) -> float:
    """Polls every 5 ms."""
    done, seen = threading.Event(), [anonymous_gib()]

    def watch() -> None:
        while not done.wait(0.005):
            seen[0] = max(seen[0], anonymous_gib())

    threading.Thread(target=watch).start()
    try:
        work()
    finally:
        done.set()
    return seen[0]


def main() -> None:
    parser = w.parser(__doc__)
    parser.add_argument("--steps", type=int, default=10**9, help="batches in an epoch, at most")
    options = parser.parse_args()
    given = w.arrays(options)
    graph = khop.Graph.from_csc(given["indptr"], given["indices"])
    data = khop.Dataset(graph, {"x": given["x"], "y": given["y"]})
    print(
        f"graph: {(graph.nbytes - 8 * graph.num_nodes) / graph.num_edges:.2f} B an edge, 8 a node"
    )
    loaded = anonymous_gib()

    model = khop.nn.GraphSAGE(given["x"].shape[1], w.HIDDEN, w.CLASSES)
    seeds, step = given["train"][: options.steps * w.BATCH], w.training_step(model, model)
    loader = khop.NodeLoader(data, seeds, w.FANOUTS, batch_size=w.BATCH, shuffle=True, fetch=["y"])
    for epoch in (1, 2, 3):
        peak = peak_gib(lambda: [step(batch) for batch in loader])
        print(f"epoch {epoch}: +{peak - loaded:.3f} GiB", flush=True)
    peak = peak_gib(lambda: khop.infer(model, data, memory="2GiB"))
    print(f"inference with a budget of 2 GiB: +{peak - loaded:.3f} GiB")


if __name__ == "__main__":
    main()
