"""Small synthetic graphs for the examples, in which most neighbours share a class."""

import torch

import khop


def pairs(sources: int, destinations: int, count: int, classes: int) -> torch.Tensor:
    """Node i has class i % classes, and nine edges in ten stay within a class."""
    ends = torch.stack([torch.randint(n // classes, (count,)) for n in (sources, destinations)])
    kinds = torch.randint(classes, (2, count))
    return ends * classes + torch.where(torch.rand(count) < 0.9, kinds[0], kinds)


def columns(nodes: int, classes: int) -> dict[str, torch.Tensor]:
    """Features that are too noisy to classify a node alone."""
    y = torch.arange(nodes) % classes
    return {"x": torch.randn(nodes, 32) + 0.3 * torch.randn(classes, 32)[y], "y": y}


def plain(nodes: int = 4000, classes: int = 4) -> khop.Dataset:
    graph = khop.Graph.from_edges(pairs(nodes, nodes, 10 * nodes, classes), nodes)
    return khop.Dataset(graph, columns(nodes, classes))


def academic(papers: int = 4000, classes: int = 4) -> khop.Dataset:
    """IGBH's node types and relations. Only papers have features."""
    counts = {"paper": papers, "author": papers, "institute": papers // 20, "fos": papers // 10}
    relations = [
        ("paper", "cites", "paper"),
        ("paper", "written_by", "author"),
        ("author", "affiliated_to", "institute"),
        ("paper", "topic", "fos"),
    ]
    edges = {key: pairs(counts[key[0]], counts[key[2]], 4 * papers, classes) for key in relations}
    graph = khop.add_reverse_relations(khop.Graph.from_edges(edges, counts))
    return khop.Dataset(graph, {"paper": columns(papers, classes)})
