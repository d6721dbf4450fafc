"""Stacks of layers."""

import itertools

import torch
import torch.nn.functional as F

from khop._convert import as_int
from khop._loader.batch import Batch
from khop.nn._linear import first_rows
from khop.nn._sage import SAGEConv


class GraphSAGE(torch.nn.Module):
    """`SAGEConv` layers, with ReLU and dropout between them."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        num_layers: int = 3,
        *,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        hidden = [hidden_channels] * (as_int(num_layers, "num_layers", least=1) - 1)
        sizes = itertools.pairwise([in_channels, *hidden, out_channels])
        self.convs = torch.nn.ModuleList(SAGEConv(*pair) for pair in sizes)
        self.dropout = dropout

    def forward(self, batch: Batch) -> torch.Tensor:
        """One row for each seed."""
        depth = len(self.convs)
        if len(batch.blocks) < depth:
            raise ValueError(
                f"the model has {depth} layers, but the batch has {len(batch.blocks)} hops; "
                "give one fan-out per layer"
            )
        blocks = batch.blocks[-depth:]
        x = first_rows(batch.nodes._lazily("x"), blocks[0].num_src_nodes)
        for conv, block in zip(self.convs[:-1], blocks, strict=False):
            x = F.dropout(conv(block, x, relu=True), self.dropout, self.training)
        out: torch.Tensor = self.convs[-1](blocks[-1], x)
        return out
