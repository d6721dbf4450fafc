"""Appends 1,000 edges a thousand times, beside a rebuild, and then samples both graphs."""

import statistics
from functools import partial

import torch
import workload as w

import khop

APPENDS, EDGES, ROUNDS = 1000, 1000, 5


def sampling_ms(graph: khop.Graph, seeds: torch.Tensor) -> float:
    loader = khop.NodeLoader(graph, seeds, w.FANOUTS, batch_size=w.BATCH, random_seed=0)
    return w.ms_per_item(loader, id, 60)


def compare(
    title: str, graph: khop.Graph, old: torch.Tensor, new: torch.Tensor, seeds: torch.Tensor
) -> None:
    graphs, times = [graph], []
    for edges in new.split(EDGES, dim=1):
        times.append(w.ms_of(lambda edges=edges: graphs.append(graphs.pop().append(edges))))
    whole = torch.cat([old, new.int()], dim=1)
    rebuild = w.ms_of(lambda: graphs.append(khop.Graph.from_edges(whole, graph.num_nodes)))
    grown, built = (khop.sample(own, seeds[: w.BATCH], w.FANOUTS, random_seed=0) for own in graphs)
    assert torch.equal(grown.n_id, built.n_id)
    assert torch.equal(grown.e_id, built.e_id)
    rounds = [[*map(partial(sampling_ms, seeds=seeds), graphs)] for _ in range(ROUNDS)]
    later, rebuilt = sorted(rounds, key=lambda pair: pair[0] / pair[1])[ROUNDS // 2]
    mean = statistics.mean(times)
    print(
        f"| {title} | {rebuild:,.0f} | {times[0]:.1f} | {mean:.1f} ({mean / rebuild:.2%}) | "
        f"{max(times):,.0f} | {later:.1f} | {rebuilt:.1f} | {later / rebuilt:.2f} |"
    )


def main() -> None:
    given = w.arrays(w.parser(__doc__).parse_args())
    indptr, sources = given.pop("indptr"), given.pop("indices").int()
    graph, count = khop.Graph.from_csc(indptr, sources), len(indptr) - 1
    old = torch.stack(
        [sources, torch.arange(count, dtype=torch.int32).repeat_interleave(indptr.diff())]
    )
    print("| New edges | Rebuild | First append | Mean | Longest | Sample | Rebuilt | Ratio |")
    print("|---" * 8 + "|")
    torch.manual_seed(0)
    compare(
        "Between any nodes", graph, old, torch.randint(count, (2, APPENDS * EDGES)), given["train"]
    )
    by_degree = sources[torch.randint(len(sources), (2, APPENDS * EDGES))]
    compare("In proportion to degree", graph, old, by_degree, given["train"])


if __name__ == "__main__":
    main()
