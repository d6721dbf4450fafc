"""Calls of `khop.pyg`."""

import torch

import khop
import khop.pyg
from wrong_input.examples import DEVICE, EDGES, FANOUTS, SEEDS, TO, WHEN, E, X, node_ids
from wrong_input.values import FIELD, IDS, PAIRS, TIMES, Call, Given


def pyg_calls():
    from torch_geometric.data import Data, HeteroData

    shared = {
        "data": Data(x=X, edge_index=EDGES, time=WHEN[:6], w=E),
        "num_neighbors": FANOUTS,
        **dict.fromkeys(["replace", "disjoint", "drop_last"], False),
        "shuffle": Given(False, "none"),
        "subgraph_type": "directional",
        "temporal_strategy": "uniform",
        "time_attr": "time",
        "weight_attr": "w",
        "transform": lambda batch: batch,
        "transform_sampler_output": None,
        "neighbor_sampler": None,
        "directed": True,
        "input_id": Given(SEEDS, TIMES, "inputs"),
        "device": DEVICE,
        "batch_size": 3,
        "generator": Given(torch.Generator(), "none"),
    }
    unread, times = "is_sorted filter_per_worker", Given(SEEDS + 4, TIMES)
    seeds = Given(SEEDS, IDS, "seeds")
    yield Call(
        khop.pyg.NeighborLoader, node_ids, unread, input_nodes=seeds, input_time=times, **shared
    )
    pairs = Given(EDGES[:, :3], PAIRS, "targets")
    yield Call(
        khop.pyg.LinkNeighborLoader,
        node_ids,
        unread,
        edge_label_index=pairs,
        edge_label=Given(SEEDS, f"{FIELD} array list cube"),
        edge_label_time=times,
        neg_sampling=Given({"mode": "binary"}),
        neg_sampling_ratio=Given(None, "zero fraction scalar"),
        hide_targets=False,
        **shared,
    )
    typed = HeteroData({"a": {"x": X}, "b": {"x": X}, TO: {"edge_index": EDGES}})
    typed = {"data": typed, "num_neighbors": Given({TO: [1]}, "no_items more_items", "edge type")}
    yield Call(
        khop.pyg.NeighborLoader, list, input_nodes=seeds._replace(value=("b", SEEDS)), **typed
    )
    yield Call(
        khop.pyg.LinkNeighborLoader,
        list,
        edge_label_index=pairs._replace(value=(TO, pairs.value)),
        **typed,
    )
    plain = {"data": shared["data"], "num_neighbors": FANOUTS}
    yield Call(
        khop.pyg.NeighborLoader,
        node_ids,
        **plain,
        sampler=Given([0, 1], "none no_items more_items"),
    )
    yield Call(
        khop.pyg.NeighborLoader,
        node_ids,
        **plain,
        batch_sampler=Given([[0, 1]], "none true no_items more_items ragged", "sampler"),
    )
    yield Call(
        khop.pyg.NeighborLoader(shared["data"], [1]).__call__,
        lambda batch: batch.n_id,
        index=Given(SEEDS, IDS),
    )


def pyg_subgraph_calls():
    from torch_geometric.data import Data

    pyg, data = khop.pyg, Data(x=X, edge_index=EDGES)
    unread, index = "recursive save_dir filename log sparse_format", Given(SEEDS % 2, IDS)
    yield Call(
        pyg.ClusterData, None, unread, data=data, num_parts=2, keep_inter_cluster_edges=False
    )
    yield Call(pyg.ClusterData(data, 2).__getitem__, idx=Given(1, says="index"))
    yield Call(pyg.ClusterLoader, node_ids, cluster_data=pyg.ClusterData(data, 2), device=DEVICE)
    saint = {"data": data, "batch_size": 2, "num_steps": 2, "sample_coverage": 1}
    saint["device"] = DEVICE._replace(may="zero none")
    for kind in (pyg.GraphSAINTNodeSampler, pyg.GraphSAINTEdgeSampler):
        yield Call(kind, node_ids, unread, **saint)
    yield Call(pyg.GraphSAINTRandomWalkSampler, node_ids, unread, walk_length=2, **saint)
    seeds = Given(SEEDS, IDS, "input_nodes")
    hops = {"depth": 2, "num_neighbors": 2, "replace": False}
    yield Call(pyg.ShaDowKHopSampler, node_ids, data=data, node_idx=seeds, **hops)
    yield Call(
        pyg.HGTLoader,
        node_ids,
        "is_sorted",
        data=data,
        num_samples=Given([2], "no_items more_items"),
        input_nodes=seeds._replace(may=f"{IDS} none"),
        transform=lambda batch: batch,
    )
    loaders = [pyg.NeighborLoader(data, [1])]
    yield Call(pyg.ZipLoader, list, "filter_per_worker", loaders=Given(loaders, "more_items"))
    yield Call(pyg.ZipLoader(loaders).__call__, index=index)
