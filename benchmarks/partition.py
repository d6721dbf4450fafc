"""Cut and balance of each partitioning method, on the benchmark graph and on cnr2000."""

import importlib.util

import numpy as np
import torch
import workload

import khop
from khop._graph import structure_of
from khop.distributed._partition import assign, measure

METIS_EDGES = 20_000_000  # METIS holds several copies of the edges


def compare(name: str, graph: khop.Graph, seeds: torch.Tensor, parts: int) -> None:
    print(f"{name}: {graph.num_nodes:,} nodes, {graph.num_edges:,} edges, {len(seeds):,} seeds")
    with_metis = graph.num_edges <= METIS_EDGES and importlib.util.find_spec("pymetis")
    cuts = {}
    for method in ("hash", "stream", "metis") if with_metis else ("hash", "stream"):
        whole = structure_of(graph)
        report = measure(whole, parts, [seeds], assign(whole, parts, method, [seeds], 0))
        cuts[method] = report["cut_edges"]
        balance = ", ".join(f"{what} {ratio:.3f}" for what, ratio in report["balance"].items())
        print(
            f"  {method:<6} cut {report['cut']:6.2%}, "
            f"{cuts[method] / max(cuts['hash'], 1):.3f} of hash's; balance: {balance}",
            flush=True,
        )


def main() -> None:
    arguments = workload.parser(__doc__)
    arguments.add_argument("--parts", type=int, default=4)
    options = arguments.parse_args()

    if workload.DATA.exists():
        rng = np.random.default_rng(0)
        graph = khop.Graph.from_edges(workload.shuffled_cnr2000(rng))
        nodes = len(graph.in_degrees())
        seeds = torch.from_numpy(rng.choice(nodes, nodes // 10, replace=False))
        compare("cnr2000", graph, seeds, options.parts)
    else:
        print(f"cnr2000: skipped, since there is no {workload.DATA}; set KHOP_TEST_DATA")

    arrays = workload.arrays(options)
    graph, seeds = khop.Graph.from_csc(arrays["indptr"], arrays["indices"]), arrays["train"].long()
    del arrays
    compare("benchmark graph", graph, seeds, options.parts)


if __name__ == "__main__":
    main()
