"""Whether a node exists by an example's time."""

import torch

from khop._data import NEVER, Contents


def exist_by(
    data: Contents, node_type: int, nodes: torch.Tensor, times: torch.Tensor
) -> torch.Tensor:
    """Whether each node came strictly before its time. One without a time is taken to."""
    if (born := data.structure.node_arrays[node_type].get("times")) is None:
        return torch.ones_like(nodes, dtype=torch.bool)
    return (born[nodes] < times) | (born[nodes] == NEVER)
