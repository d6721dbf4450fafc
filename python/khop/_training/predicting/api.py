"""`khop.predict` and `khop.load`."""

import os

import torch

from khop._base import devices
from khop._base.arguments import as_flag, as_int
from khop._base.devices import Device
from khop._training.goals import NumberGoal, RankingGoal
from khop._training.objectives import Predictions
from khop._training.predicting.edges import edge_predictions
from khop._training.predicting.explaining import explanations
from khop._training.predicting.links import LinkPredictor
from khop._training.predicting.nodes import node_predictions, seeds_of
from khop._training.predicting.opened import Opened


@devices.host_by_default()
def load(
    run: str | os.PathLike[str],
    *,
    dataset: str | os.PathLike[str] | None = None,
    device: Device = "cpu",
) -> torch.nn.Module:
    """Opens a run as a torch module, with its weights, in evaluation mode.

    The module applies the run's encodings itself.

    Call it on a batch, or pass it to `khop.infer`. It gives a logit for each class, a number in the
    label's units, or for a link run a vector for each node. On a `LinkBatch`, a run on links or on
    edge labels gives a result for each pair.

    Args:
        run: A folder that `khop train` wrote.
        dataset: A dataset other than the one that was trained on, such as a newer import.
        device: Where to put the model.

    Returns:
        A module with the attributes `data`, the dataset to make loaders on; `fanouts`; and
        `classes`, the names of its outputs.

    Examples:
        >>> model = khop.load("run")
        >>> chances = khop.infer(model, model.data).softmax(dim=1)
        >>> model.classes, chances.shape
        (['news', 'shop'], torch.Size([30, 2]))
    """
    model = Opened.of(run, dataset, device).model
    model.units = model.goal.objective if isinstance(model.goal, NumberGoal) else None
    return model


@devices.host_by_default()
def predict(
    run: str | os.PathLike[str],
    *,
    dataset: str | os.PathLike[str] | None = None,
    embeddings: bool = False,
    pairs: object = None,
    top_k: int | None = None,
    nodes: object = None,
    explain: bool = False,
    examples: object = None,
    device: Device = "cpu",
) -> Predictions:
    """Predicts labels or links with a trained run, as `khop predict` does.

    Args:
        run: A folder that `khop train` wrote.
        dataset: A dataset other than the one that was trained on.
        embeddings: Give a vector for each node.
        pairs: A file or data frame of pairs to score, or whose edge label to predict.
        top_k: For a link run, how many new links to give each source; 10 by default.
        nodes: Original ids, or a file or data frame of them: the nodes to predict, or the sources.
        explain: List the features and neighbours that moved each node's score most.
        examples: For a run on examples, a file or data frame with the same columns of ids and
            times. The result has a row for each, in order.
        device: Where to run the model.

    Returns:
        The table, as NumPy columns by name.

    Examples:
        >>> list(khop.predict("run", nodes=[3, 7]))
        ['id', 'prediction', 'probability', 'probability_news', 'probability_shop']
    """
    embeddings, explain = as_flag(embeddings, "embeddings"), as_flag(explain, "explain")
    if sum([embeddings, pairs is not None, top_k is not None, explain]) > 1:
        raise ValueError("choose one of `embeddings`, `pairs`, `top_k` and `explain`")
    if sum(table is not None for table in (pairs, nodes, examples)) > 1:
        raise ValueError("choose one of `pairs`, `nodes` and `examples`")
    k = as_int(10 if top_k is None else top_k, "`top_k`", least=1)
    opened = Opened.of(run, dataset, device)
    goal = opened.model.goal
    if examples is not None and (isinstance(goal, RankingGoal) or goal.question is None):
        raise ValueError(f"{run} was not trained on `examples`, so it cannot take any")
    if isinstance(goal, RankingGoal):
        if explain:
            raise ValueError(f"`explain` needs a run on node labels, and {run} is on links")
        with torch.no_grad():
            links = LinkPredictor(opened, goal)
            if embeddings:
                return links.embeddings(nodes)
            return links.best(k, nodes) if pairs is None else links.scores(pairs)
    if goal.relation is not None:
        if embeddings or explain or top_k is not None or nodes is not None:
            raise ValueError(f"{run} is on edge labels, so it predicts every edge, or `pairs`")
        return edge_predictions(opened, goal, pairs)
    if pairs is not None or top_k is not None:
        raise ValueError(f"`pairs` and `top_k` need a run on links, and {run} is on nodes")
    seeds = seeds_of(opened, goal, nodes, examples)
    if explain:
        return explanations(opened, goal, seeds)
    return node_predictions(opened, goal, seeds, embeddings)
