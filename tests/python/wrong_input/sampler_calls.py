"""Calls of the walks, the subgraph loaders and the batches of small graphs."""

import functools

import torch

import khop
from khop import nn
from wrong_input.examples import (
    BACK,
    DATA,
    DEVICE,
    GRAPH,
    RANDOM_SEED,
    SEEDS,
    TO,
    TYPED,
    X,
    Y,
    node_ids,
)
from wrong_input.values import ANY_ROWS, COLUMN, IDS, INTEGERS, VALUES, Call, Given


def sampler_calls():
    ids, bias = Given(SEEDS, IDS), Given(2.0, "fraction scalar")
    walking = {"graph": GRAPH, "weighted": False, "random_seed": RANDOM_SEED, "metapath": None}
    path = {"graph": TYPED, "metapath": Given([TO, BACK], says="relation")}
    yield Call(khop.random_walks, starts=ids, length=2, p=bias, q=bias, restart=0.5, **walking)
    yield Call(functools.partial(khop.random_walks, starts=SEEDS, length=3), **path)
    yield Call(khop.pinsage_neighbors, nodes=ids, count=2, walks=2, rounds=2, stop=0.5, **walking)
    yield Call(khop.subgraph, lambda drawn: drawn.n_id, graph=GRAPH, nodes=ids)
    yield Call(khop.subgraph, lambda drawn: drawn.n_id, graph=GRAPH, edges=ids)
    sizes = dict.fromkeys(["channels", "length", "window", "negatives"], 2)
    yield Call(nn.Node2Vec, graph=GRAPH, **sizes, p=bias, q=bias, weighted=False)
    yield Call(nn.Node2Vec(GRAPH, 2), nodes=ids)
    yield Call(nn.Node2Vec(GRAPH, 2).loss, starts=ids)

    loading = {"batch_size": 2, "random_seed": RANDOM_SEED, "device": DEVICE, "num_workers": 0}
    loading |= {"fetch": Given(["x"], "no_items no_keys more_items"), "distributed": False}
    loading |= {"transform": lambda batch: batch}
    ordered = loading | {"shuffle": False, "drop_last": False}
    yield Call(khop.ClusterLoader, node_ids, data=DATA, seeds=ids, clusters=2, **ordered)
    labels = Given(Y, f"{INTEGERS} above")
    yield Call(khop.ClusterLoader, node_ids, data=DATA, clusters=labels)
    counts = {"walk_length": 2, "steps": 2, "coverage": 2}
    yield Call(khop.SaintLoader, node_ids, data=DATA, seeds=ids, method="walk", **counts, **loading)

    columns = Given({"y": Y[:2]}, f"{COLUMN} no_keys other_key")
    sizes = Given(torch.tensor([6, 0]), INTEGERS, "graphs")
    yield Call(khop.GraphDataset, data=DATA, sizes=sizes, graphs=columns)
    yield Call(
        khop.GraphDataset.from_list, items=Given([DATA, DATA], says="graphs"), graphs=columns
    )
    graphs = khop.GraphDataset.from_list([DATA] * 5)
    yield Call(khop.GraphLoader, node_ids, data=graphs, graphs=ids, **ordered)
    (batch,) = khop.GraphLoader(graphs, [0], batch_size=1)
    yield Call(nn.readout, batch=batch, x=Given(X, ANY_ROWS), reduce="sum")
    scores = Given(X[:, 0].clone(), f"{VALUES} deeper")
    yield Call(nn.readout, batch=batch, x=Given(X, ANY_ROWS), reduce="softmax", scores=scores)
