"""The baseline of boosted trees, on a node's own row and on simple sums of its neighbours'."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
import torch

from khop import ops
from khop._base.engine import CPU
from khop._base.extras import MissingExtraError, extra
from khop._base.rows import is_sparse
from khop._data import gathered
from khop._graph import Block
from khop._loader import Batch, Loader
from khop._sampling import hops_of
from khop._training.models.ages import edge_ages, newest, prepared
from khop._training.models.inputs import Preparation, describe_inputs
from khop._training.notes import note
from khop._training.objectives import Number, Tags
from khop._training.task import PARTS, Setup
from khop._training.tasks.labelled import LabelTask
from khop.nn._linear import first_rows

_MOST_OUTPUTS = 50  # each has trees of its own
_MOST_EXAMPLES = 100_000  # to learn from, and to validate on
_MOST_SUMMED = 512  # columns of neighbours' means
_ROUNDS, _PATIENCE = 300, 20

MakeLoader = Callable[[Setup, torch.Tensor, None], Loader]


def boosted_trees(task: LabelTask, node_type: int, loader: MakeLoader) -> torch.Tensor | None:
    """What LightGBM expects of the test examples' labels; None, with a note, if it did not run."""
    objective, settings = task.goal.objective, task.setup.settings
    if objective.width > _MOST_OUTPUTS:
        note(f"no LightGBM baseline: it takes up to {_MOST_OUTPUTS} classes")
        return None
    try:
        lightgbm = extra("lightgbm", "baselines")
    except MissingExtraError as error:
        note(f"no LightGBM baseline: {error}")
        return None
    setup = Setup(replace(settings, fanouts=settings.fanouts[:1]), CPU)
    rows, labels, prepare = {}, {}, preparations(task)
    for part in (part for part in PARTS if task.sizes[part]):
        examples = task.parts[part]
        examples = examples[:: 1 if part == "test" else len(examples) // _MOST_EXAMPLES + 1]
        pieces = [_rows(batch, node_type, prepare) for batch in loader(setup, examples, None)]
        is_dense = isinstance(pieces[0], np.ndarray)
        rows[part] = np.vstack(pieces) if is_dense else scipy.sparse.vstack(pieces, "csr")
        is_class = task.y.dim() == 1 and not isinstance(objective, Number)
        labels[part] = (
            task.y[examples, None] if is_class else objective.as_numbers(task.y[examples])
        )
    options: dict[str, object] = {"objective": "multiclass", "num_class": max(objective.width, 2)}
    if isinstance(objective, Number | Tags):
        options = {"objective": "cross_entropy" if isinstance(objective, Tags) else "l1"}
    options |= {"verbosity": -1, "seed": settings.seed % 2**31, "deterministic": True}
    options |= {"num_threads": torch.get_num_threads(), "force_col_wise": True}
    columns = []
    for i in range(labels["train"].shape[1]):
        train, *validation = (
            lightgbm.Dataset(rows[part], labels[part][:, i].contiguous().numpy())
            for part in list(rows)[:-1]
        )
        stopping = {"early_stopping_round": _PATIENCE} if validation else {}
        trees = lightgbm.train(options | stopping, train, _ROUNDS, validation)
        columns.append(torch.from_numpy(trees.predict(rows["test"])).view(task.sizes["test"], -1))
    return torch.cat(columns, dim=1)[:, : objective.width]


def preparations(task: LabelTask) -> dict[str, Preparation]:
    found = describe_inputs(task.data, task.setup.settings).nodes
    return {name: Preparation(parts, found[name]) for name, parts in task.inputs().nodes.items()}


def prepared_rows(batch: Batch, prepare: dict[str, Preparation]) -> list[Any]:
    """By node type, the features as the model gets them, or None."""
    types = hops_of(batch).schema.types
    return [
        None if x is None else prepared(prepare[name], x, batch, name)
        for name, x in zip(types.keys, types.unpack(batch.nodes.lazily("x"), "x"), strict=True)
    ]


def _rows(batch: Batch, node_type: int, prepare: dict[str, Preparation]) -> Any:
    """Own features; then by relation the degree, the newest age and the neighbours' mean."""
    hops, (whole,) = hops_of(batch), batch.blocks
    blocks = [whole] if isinstance(whole, Block) else [*whole.values()]
    count, x = hops.nodes_per_hop[node_type][0], prepared_rows(batch, prepare)
    parts, summed = [torch.zeros(count, 1)], 0
    for r, (source, t) in enumerate(hops.schema.endpoints):
        if t != node_type:
            continue
        parts.append(blocks[r].eligible_degrees()[:count, None])
        if len(hops.seed_times):
            parts.append(
                newest(edge_ages(batch, hops, r), hops.pairs[r][1], count, torch.nan)[:, None]
            )
        if x[source] is not None and summed + x[source].shape[1] <= _MOST_SUMMED:
            summed += x[source].shape[1]
            parts.append(ops.spmm(blocks[r], gathered(x[source]).to_dense().float(), "mean"))
    sums = torch.cat([part.float() for part in parts], dim=1).numpy()
    if x[node_type] is None:
        return sums
    own = gathered(first_rows(x[node_type], count)).float()
    if not is_sparse(own):
        return np.hstack([own.numpy(), sums])
    arrays = own.values().numpy(), own.col_indices().numpy(), own.crow_indices().numpy()
    return scipy.sparse.hstack([scipy.sparse.csr_matrix(arrays, own.shape), sums], "csr")
