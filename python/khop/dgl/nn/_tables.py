"""DGL's modules that hold parameters for other layers, and pass no messages."""

from collections.abc import Mapping, Sequence

import torch

from khop._base.arguments import as_int, as_int64, as_list, check_mapping
from khop._base.engine import C, context
from khop.dgl._errors import DGLError
from khop.dgl.nn._layer import RELU_GAIN


class WeightBasis(torch.nn.Module):
    """Calling it gives `num_outputs` weights, each a mix of `num_bases` shared ones."""

    def __init__(self, shape: Sequence[int], num_bases: int, num_outputs: int) -> None:
        super().__init__()
        self.shape = tuple(
            as_int(size, "shape", least=1) for size in as_list(shape, "shape", "sizes")
        )
        if not self.shape:
            raise DGLError("shape needs at least one size")
        self.num_bases = as_int(num_bases, "num_bases", least=1)
        self.num_outputs = as_int(num_outputs, "num_outputs", least=1)
        self.weight = torch.nn.Parameter(torch.empty(num_bases, *self.shape))
        self.w_comp = torch.nn.Parameter(torch.empty(num_outputs, num_bases))
        for parameter in self.parameters():
            torch.nn.init.xavier_uniform_(parameter, RELU_GAIN)

    def forward(self) -> torch.Tensor:
        weights: torch.Tensor = torch.tensordot(self.w_comp, self.weight, 1)
        return weights


class HeteroEmbedding(torch.nn.Module):
    """An embedding table for each type."""

    def __init__(self, num_embeddings: Mapping[object, int], embedding_dim: int) -> None:
        super().__init__()
        check_mapping(num_embeddings, "num_embeddings", "type")
        width, self.embeds = as_int(embedding_dim, "embedding_dim", least=1), torch.nn.ModuleDict()
        self._tables = {
            key: torch.nn.Embedding(as_int(count, "num_embeddings"), width)
            for key, count in num_embeddings.items()
        }
        self.embeds.update({str(key): table for key, table in self._tables.items()})

    @property
    def weight(self) -> dict[object, torch.Tensor]:
        return {key: table.weight for key, table in self._tables.items()}

    def reset_parameters(self) -> None:
        for weight in self.weight.values():
            torch.nn.init.xavier_uniform_(weight)

    def forward(self, input_ids: Mapping[object, torch.Tensor]) -> dict[object, torch.Tensor]:
        check_mapping(input_ids, "input_ids", "type")
        rows = {}
        for key, given in input_ids.items():
            if key not in self._tables:
                raise DGLError(f"input_ids names {key!r}, but the types are {list(self._tables)}")
            ids, table = as_int64(given, "input_ids"), self._tables[key]
            C.check_row_ids(context(), "input_ids", ids, table.num_embeddings)
            rows[key] = table(ids.to(table.weight.device))
        return rows
