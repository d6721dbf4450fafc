"""Rows of one width for every node type, learned where a type has no features."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from khop._base.arguments import as_function, as_int
from khop._base.rows import FLOATS
from khop.nn._joined import Unprojected
from khop.nn._linear import linear
from khop.ops._checks import check_floats
from khop.ops._kernels import Source


class TypedInputs(torch.nn.Module):
    """Projects the types in `in_channels`, and looks the others up in embedding tables."""

    def __init__(
        self, in_channels: Mapping[str, int], num_nodes: Mapping[str, int], width: int
    ) -> None:
        super().__init__()
        for t in in_channels.keys() - num_nodes.keys():
            raise ValueError(
                f"in_channels names the node type {t!r}, but the graph has {[*num_nodes]}"
            )
        self.types = sorted(num_nodes)
        self.encoders = torch.nn.ModuleList(
            torch.nn.Linear(as_int(in_channels[t], f"in_channels[{t!r}]", least=1), width)
            if t in in_channels
            else embedding(num_nodes[t], width)
            for t in self.types
        )

    def unprojected(self, x: Mapping[str, Source]) -> Unprojected | None:
        """What stands for the result of `forward`, if every type has valid features."""
        found = {
            t: layer
            for t, layer in zip(self.types, self.encoders, strict=True)
            if isinstance(layer, torch.nn.Linear) and t in x
            if (x[t].shape[1:], x[t].device) == ((layer.in_features,), layer.weight.device)
            if x[t].dtype in FLOATS
        }
        return Unprojected(x, found) if len(found) == len(self.types) else None

    def forward(
        self, x: Mapping[str, Source], n_id: Mapping[str, torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        out = {}
        for t, encoder in zip(self.types, self.encoders, strict=True):
            weight = encoder.get_parameter("weight")
            if weight.device != n_id[t].device:
                raise ValueError(
                    f"the inputs of node type {t!r} are on {weight.device}, but the batch is on "
                    f'{n_id[t].device}; move the model with model.to("{n_id[t].device}")'
                )
            if not isinstance(encoder, torch.nn.Linear):
                out[t] = encoder(n_id[t])
            elif t in x and x[t].shape[1:] == (encoder.in_features,):
                check_floats("the model", f"x[{t!r}]", x[t], weight.device)
                out[t] = linear(x[t], weight) + encoder.bias
            else:
                found = f"shape {list(x[t].shape)}" if t in x else "none"
                raise ValueError(
                    f"node type {t!r} needs {encoder.in_features} features in 'x', but has {found}"
                )
        return out


def embedding(count: int, width: int) -> torch.nn.Embedding:
    """Its gradient is sparse: a row for each node of the batch."""
    table = torch.nn.Embedding(count, width, sparse=True)
    torch.nn.init.normal_(table.weight, std=0.1)
    return table


def _can_fuse(group: dict[str, Any]) -> bool:
    """On the CPU, torch's default makes ten passes over each weight, and its fused kernel one."""
    is_default = group["fused"] is None and group["foreach"] is None and not group["differentiable"]
    dense = [p for p in group["params"] if p.grad is not None and not p.grad.is_sparse]
    return is_default and all(
        t.is_cpu and t.dtype == torch.float32 and t.is_contiguous()
        for p in dense
        for t in (p, p.grad)
    )


class Adam(torch.optim.Adam):
    """torch's Adam, which also takes embedding tables, at a cost that follows the batch.

    For a parameter with a sparse gradient, only the rows in that gradient and their moments change.

    Examples:
        >>> table = torch.nn.Embedding(1000, 8, sparse=True)
        >>> optimizer = khop.nn.Adam(table.parameters(), lr=0.01)
        >>> table(torch.tensor([3, 7])).sum().backward()
        >>> loss = optimizer.step()  # changes two rows
    """

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        """Updates the parameters. Returns what `closure` does, if there is one."""
        with torch.enable_grad():
            loss = None if closure is None else as_function(closure, "closure")()
        sparse = [
            (group, table, table.grad)
            for group in self.param_groups
            for table in group["params"]
            if table.grad is not None and table.grad.is_sparse
        ]
        fused = [group for group in self.param_groups if _can_fuse(group)]
        try:
            for group in fused:
                group["fused"] = True
            for group, table, grad in sparse:
                self._step_rows(group, table, grad.coalesce())
                table.grad = None
            super().step()
            for group in fused:  # the fused kernel does not count its writes, as autograd needs
                for weight in (p for p in group["params"] if p.grad is not None):
                    torch.autograd.graph.increment_version(weight)
        finally:
            for group in fused:
                group["fused"] = None
            for _, table, grad in sparse:
                table.grad = grad
        return loss

    @torch.no_grad()
    def _step_rows(self, group: dict[str, Any], table: torch.Tensor, grad: torch.Tensor) -> None:
        if group["amsgrad"] or group["maximize"] or group.get("decoupled_weight_decay"):
            raise ValueError("amsgrad, maximize and decoupled decay do not take sparse gradients")
        state = self.state[table]
        if not state:
            moments = {name: torch.zeros_like(table) for name in ("exp_avg", "exp_avg_sq")}
            state.update(step=torch.tensor(0.0, device="cpu"), **moments)
        state["step"] += 1
        (first, second), step, rows = group["betas"], float(state["step"]), grad.indices()[0]
        values = grad.values()
        if group["weight_decay"]:
            values = values.add(table.index_select(0, rows), alpha=group["weight_decay"])
        mean = state["exp_avg"].index_select(0, rows).lerp_(values, 1 - first)
        square = state["exp_avg_sq"].index_select(0, rows).mul_(second)
        square.addcmul_(values, values, value=1 - second)
        state["exp_avg"].index_copy_(0, rows, mean)
        state["exp_avg_sq"].index_copy_(0, rows, square)
        spread = square.sqrt_().div_(math.sqrt(1 - second**step)).add_(group["eps"])
        table.index_add_(0, rows, mean.div_(spread), alpha=-float(group["lr"]) / (1 - first**step))
