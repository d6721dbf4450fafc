"""A training step on FB15k-237's 237 relations, beside the same edges as one relation."""

import gzip
import resource
import subprocess
import sys

import torch
import workload as w

import khop


def read_edges() -> tuple[int, torch.Tensor, dict[str, torch.Tensor]]:
    ids: dict[str, int] = {}
    ends: dict[str, list[int]] = {}
    with gzip.open(w.DATA / "fb15k237" / "train.txt.gz", "rt") as lines:
        for head, kind, tail in map(str.split, lines):
            ends.setdefault(kind, []).extend(
                ids.setdefault(name, len(ids)) for name in (head, tail)
            )
    by_kind = {kind: torch.tensor(own).view(-1, 2).t() for kind, own in ends.items()}
    return len(ids), torch.cat([*by_kind.values()], 1), by_kind


def step_ms(merged: bool, both_ways: bool) -> float:
    """`khop train`'s sizes: 512 targets with a negative each, fan-outs 15/10 and 128 channels."""
    nodes, pairs, by_kind = read_edges()
    groups = {"all": pairs} if merged else by_kind
    edges = {("entity", name, "entity"): own for name, own in groups.items()}
    graph = khop.Graph.from_edges(edges, {"entity": nodes})
    graph = khop.add_reverse_relations(graph) if both_ways else graph
    model = khop.nn.RGCN({}, 128, 128, 2, graph=graph, dropout=0.5)
    optimizer = khop.nn.Adam(model.parameters())

    def step(batch):
        optimizer.zero_grad()
        rows, pairs = model(batch)["entity"], torch.cat([*batch.pairs.values()], 1)
        scores, labels = (rows[pairs[0]] * rows[pairs[1]]).sum(1), [*batch.labels.values()]
        torch.nn.functional.binary_cross_entropy_with_logits(scores, torch.cat(labels)).backward()
        optimizer.step()

    loader = khop.LinkLoader(graph, edges, [15, 10], batch_size=512, shuffle=True, random_seed=0)
    batch = next(iter(loader))
    lists = sum(int(own.in_degrees().count_nonzero()) for b in batch.blocks for own in b.values())
    print(f"{sum(map(len, batch.e_id.values())):,} edges in {lists:,} lists", end=", ")
    del batch
    return w.ms_per_item(loader, step, 20)


if sys.argv[1:]:
    print(*sys.argv[1:], end=": ")
    ms = step_ms("merged" in sys.argv, "reversed" in sys.argv)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{ms:.0f} ms a step, {peak:.2f} GB at the peak")
else:
    for words in ("merged", "apart", "merged reversed", "apart reversed"):
        subprocess.run([sys.executable, __file__, *words.split()], check=True)
