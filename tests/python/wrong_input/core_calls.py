"""Calls of `khop` and `khop.distributed`."""

import torch

import khop
import khop.pyg
from khop import nn
from wrong_input.examples import (
    BACK,
    DATA,
    DEVICE,
    EDGES,
    FANOUTS,
    GRAPH,
    HERE,
    PATH,
    RANDOM_SEED,
    RELATIONS,
    SEEDS,
    TO,
    TYPED,
    WHEN,
    E,
    X,
    Y,
    node_ids,
)
from wrong_input.values import (
    CHANGES,
    COLUMN,
    FIELD,
    IDS,
    INTEGERS,
    PAIRS,
    TIMES,
    WEIGHTS,
    WRONG,
    Call,
    Given,
)


def core_calls():
    by_edge = {"weight": Given(E, WEIGHTS), "time": Given(WHEN, TIMES)}
    sizes = {"num_nodes": Given(6, says="nodes"), "node_time": Given(WHEN[:6], TIMES), **by_edge}
    pairs = Given(EDGES, PAIRS, "edges|sources|destinations|relation")
    yield Call(khop.Graph.from_edges, khop.Graph.in_degrees, edge_index=pairs, **sizes)
    yield Call(
        khop.Graph.from_csc,
        khop.Graph.out_degrees,
        indptr=Given(torch.tensor([0, 2, 3, 4, 5, 6, 8]), INTEGERS, "relation"),
        indices=Given(EDGES[0], INTEGERS, "edges"),
        **sizes,
    )
    yield Call(
        khop.Graph.from_edges,
        edge_index=pairs._replace(value=RELATIONS),
        num_nodes=Given({"a": 6, "b": 6}, "no_keys other_key", "nodes|node types"),
        weight=Given({TO: E}, f"{WEIGHTS} no_keys"),
        time=Given({TO: WHEN}, f"{TIMES} no_keys"),
        node_time=Given({"a": WHEN[:6]}, f"{TIMES} no_keys"),
    )
    timed = khop.Graph.from_edges(EDGES, weight=E, time=WHEN, node_time=WHEN[:6])
    born = {"node_time": Given(WHEN[:6], f"{TIMES} no_items")}  # of no new nodes
    yield Call(timed.append, khop.Graph.in_degrees, edge_index=pairs, **sizes | born)
    yield Call(GRAPH.to, device=DEVICE)
    yield Call(khop.add_reverse_relations, graph=TYPED)
    yield Call(
        khop.Dataset,
        lambda data: next(iter(khop.NodeLoader(data, SEEDS, [1], batch_size=3))).nodes.get("x"),
        graph=GRAPH,
        nodes=Given({"x": X}, f"{COLUMN} no_keys other_key"),
        edges=Given({"e": E}, f"{COLUMN} no_keys other_key"),
        ids=Given(WHEN[:6], TIMES),
        metadata=Given({"k": "v"}, " ".join([*WRONG, "other_key number_key"])),
    )
    yield Call(DATA.save, path=PATH)
    yield Call(khop.open, path=PATH)
    yield Call(
        khop.Features,
        lambda table: table[[0, 1]],
        x=Given(X, f"{FIELD} array list", "rows"),
        device=DEVICE,
        cache=32,
        scores=Given(E[:6], f"{WEIGHTS} below"),
        dtype=torch.float32,
        policy="shard",
        cliques=Given([[0, 1]], "no_items ragged"),
        host="auto",
    )
    any_length = Given(X, f"{FIELD} array list shorter longer", "rows")  # with no scores to match
    yield Call(khop.Features, x=any_length, device=DEVICE, quantize="int8")
    table = khop.Features(X, "cpu", 32)
    yield Call(table.__getitem__, ids=Given(SEEDS, IDS))
    yield Call(table.hit_rates, reset=False)

    flags = dict.fromkeys(["replace", "weighted", "disjoint", "induced", "resample"], False)
    flags |= {"labor": False, "subgraph": False}
    options = {
        "fanouts": FANOUTS,
        "random_seed": RANDOM_SEED,
        "exclude": Given(SEEDS, f"{IDS} none"),
        "window": Given(5, "none"),
        "inclusive": False,
        "temporal": "uniform",
        **flags,
    }
    seeds = Given(SEEDS, IDS)
    timed = {"seeds": seeds, "seed_time": Given(SEEDS + 4, TIMES)}
    yield Call(khop.sample, lambda drawn: drawn.n_id, graph=GRAPH, **timed, **options)
    yield Call(
        khop.sample,
        graph=TYPED,
        seeds=Given({"b": SEEDS}, f"{IDS} no_keys none"),
        fanouts=Given({TO: [1], BACK: [1]}, "no_items"),
    )
    yield Call(khop.access_probability, graph=GRAPH, seeds=seeds, fanouts=FANOUTS, batch_size=2)
    sampled = khop.sample(GRAPH, range(6), [2])
    yield Call(sampled.blocks[0].in_degrees, ids=seeds)
    yield Call(sampled.to, device=DEVICE, non_blocking=False)
    hop = {
        "hops": Given([EDGES[:, :1]], INTEGERS, "e_id"),
        "e_id": Given([[0]], "none"),
        "resample": False,
    }
    yield Call(khop.Sample.from_hops, graph=GRAPH, seeds=Given(EDGES[1, :1], IDS), **hop)
    own = {
        "sampler": Given(lambda graph, seeds, _: khop.sample(graph, seeds, [-1])),
        "batch_size": 2,
    }
    yield Call(khop.NodeLoader, node_ids, data=DATA, seeds=seeds, **own)
    yield Call(
        khop.LinkLoader, node_ids, data=DATA, pairs=Given(EDGES, PAIRS, "links?|target"), **own
    )
    options |= dict.fromkeys(["shuffle", "drop_last", "distributed", "mixed"], False)
    options |= {"data": DATA, "batch_size": 2, "device": DEVICE, "transform": lambda batch: batch}
    options |= {"fetch": Given(["x"], "no_items no_keys more_items"), "num_workers": 0}
    yield Call(khop.NodeLoader, node_ids, pad=False, local_seeds=False, **timed, **options)
    yield Call(khop.capture, step=lambda batch: None)
    yield Call(
        khop.LinkLoader,
        node_ids,
        pairs=Given(EDGES[:, :3], PAIRS, "links?|target"),
        seed_time=timed["seed_time"],
        negatives=1,
        negative_weight=Given(E[:6], WEIGHTS),
        fixed_negatives=False,
        filter_negatives=True,
        hide_targets=True,
        **options,
    )
    loader = khop.NodeLoader(DATA, SEEDS, [1], batch_size=2)
    state = Given(loader.state_dict(), "none minus other_key number_key", "random_seed")
    yield Call(loader.load_state_dict, state=state._replace(may="minus other_key number_key"))
    shares = {"validation": 0.2, "test": 0.2, "by_time": False, "random_seed": RANDOM_SEED}
    yield Call(khop.split_links, data=DATA, relation=None, **shares)
    yield Call(khop.split_links, data=TYPED, relation=TO)
    yield Call(
        khop.infer,
        model=nn.GCN(4, 4, 2, 1),
        data=DATA,
        nodes=seeds,
        embeddings=False,
        time=Given(5, "minus"),
        memory=1 << 20,
        spill=Given(HERE, "text"),
        progress=False,
    )

    queue = khop.SampleQueue("1MB")
    wait = Given(1.0, "fraction infinity huge")
    yield Call(khop.SampleQueue, capacity=4096, pin_memory=False)
    anything = " ".join([*WRONG, *CHANGES, "other_key"])
    yield Call(
        queue.put, lambda _: queue.get().get("x"), record=Given({"x": X}, anything), timeout=wait
    )
    queued = khop.SampleQueue("1MB")
    for _ in range(2 * len(WRONG)):
        queued.put({"x": X})
    yield Call(queued.get, timeout=wait)

    yield Call(
        khop.distributed.init,
        lambda _: torch.distributed.destroy_process_group(),
        "",
        True,
        device=DEVICE,
        timeout=Given(90.0, "fraction scalar"),
        servers=0,
    )
    yield Call(
        khop.distributed.partition,
        None,
        "",
        True,
        data=DATA,
        parts=2,
        out=PATH._replace(value=HERE / "parts"),
        method="stream",
        assignment=Given(Y, INTEGERS),
        seeds=seeds,
        fanouts=FANOUTS,
        batch_size=2,
        cache=0,
        random_seed=Given(1, "minus none"),
    )
    yield Call(khop.distributed.own_nodes, data=khop.open(HERE / "parts"))


def table_calls():
    """What a table holds, and which of its columns exist, is for the tests of the import."""
    (HERE / "edges.csv").write_text("u,v\n" + "".join(f"{u},{v}\n" for u, v in EDGES.T.tolist()))
    (HERE / "nodes.csv").write_text("id,y,f\n" + "".join(f"{i},{i % 2},{i}\n" for i in range(6)))
    column, frame = Given(None, "zero minus huge text"), "text no_keys"
    yield Call(
        khop.import_tables,
        None,
        "",
        True,
        path=PATH._replace(value=HERE / "imported"),
        edges=Given(HERE / "edges.csv", frame),
        nodes=Given(HERE / "nodes.csv", frame),
        **dict.fromkeys(["source", "target", "relation", "weight", "time", "id"], column),
        **dict.fromkeys(["undirected", "add_nodes", "fill_missing"], False),
        label=column._replace(value="y", may=f"{column.may} texts"),
        node_time=column._replace(says="time"),
        label_kind="class",
        features=Given(None, "text"),
        feature_columns=Given(["f"], f"{column.may} no_items texts set more_items"),
        header=True,
        schema=Given(None, "text"),
        drop=Given(["dangling"], "no_items more_items"),
        time_format=Given(None, "text"),
        memory=Given("1GiB", "zero"),
        edge_features=Given(None, f"{column.may} no_items no_keys texts set"),
        edge_label=column,
        text_model=Given(None, "text"),
        quantize=None,
    )
    name = Given(None, "none text")
    yield Call(
        khop.fit,
        None,
        "",
        True,
        dataset=PATH._replace(value=HERE / "imported"),
        out=PATH._replace(value=HERE / "run"),
        device=DEVICE,
        **dict.fromkeys(["task", "model", "split_by", "decoder"], Given(None, "none")),
        **dict.fromkeys(["relation", "split"], name),
        **dict.fromkeys(["hidden", "batch_size", "epochs", "patience", "seed"], 1),
        fanouts=Given((2,), "more_items", "fan-out"),
        lr=Given(0.1, "fraction scalar huge"),
        dropout=0.1,
        refit=False,
        local_seeds=False,
        from_run=Given(None, "text"),
        search=None,
        test_edges=None,
        **dict.fromkeys(["examples", "node_type", "id", "time", "label", "label_kind"]),
        **dict.fromkeys(["time_format", "horizon"]),
    )
    stored = {"run": HERE / "run", "dataset": HERE / "imported"}
    yield Call(khop.load, **{n: PATH._replace(value=v) for n, v in stored.items()}, device=DEVICE)
    yield Call(
        khop.predict,
        run=PATH._replace(value=HERE / "run"),
        dataset=PATH._replace(value=HERE / "imported"),
        embeddings=False,
        pairs=None,
        top_k=None,
        nodes=Given(None, "text set texts no_keys", "false"),
        explain=False,
        examples=None,
        device=DEVICE,
    )
    paths = {name: PATH._replace(value=path) for name, path in stored.items()}
    yield Call(
        khop.Predictor,
        khop.Predictor.close,
        **paths,
        device=DEVICE,
        writable=False,
        cache=Given("1GiB", "zero"),
        queue=9,
    )
    with khop.Predictor(HERE / "run", writable=True) as predictor:
        ids = Given([0, 1], "more_items", "id")
        yield Call(
            predictor.predict, ids=ids, **dict.fromkeys(["pairs", "relation", "time", "top_k"])
        )
        tables = {
            "edges": Given(HERE / "edges.csv", frame),
            "nodes": Given(None, f"{frame} no_items"),
        }
        yield Call(predictor.append, None, "", True, **tables)
    yield Call(khop.append_tables, None, "", True, path=paths["dataset"], **tables)
