import pytest
import torch

import khop
from khop._graph import structure_of
from support import assert_frequencies, edges, fields

BUYS, REVERSE = ("user", "buys", "item"), ("item", "rev_buys", "user")


def both_ways(text):
    return torch.cat([edges(text), edges(text).flip(0)], dim=1)


def as_set(pairs):
    return set(map(tuple, pairs.T.tolist()))


def only_batch(graph, pairs, fanouts=(-1,), **options):
    (batch,) = khop.LinkLoader(graph, pairs, fanouts, batch_size=10**6, **options)
    return batch


def negatives(batch):
    """The negative (user, item) pairs, by their ids in the graph."""
    rows = batch.pairs[BUYS][:, batch.labels[BUYS] == 0]
    return list(
        zip(batch.n_id["user"][rows[0]].tolist(), batch.n_id["item"][rows[1]].tolist(), strict=True)
    )


def shop(text, items, **extras):
    return khop.Graph.from_edges({BUYS: edges(text)}, {"item": items}, **extras)


def test_a_target_and_its_reverse_are_hidden_unless_asked(place):
    graph = place(khop.Graph.from_edges(both_ways("1>0 2>0 3>0 4>0")))
    batch = only_batch(graph, [[1], [0]], negatives=0)
    assert as_set(batch.n_id[batch.edge_index]) == {(2, 0), (3, 0), (4, 0)}
    assert (batch.n_id[batch.pairs].tolist(), batch.labels.tolist()) == ([[1], [0]], [1])
    assert len(only_batch(graph, [[1], [0]], negatives=0, hide_targets=False).e_id) == 5


@pytest.mark.parametrize("name", ["rev_buys", "bought by"])
def test_a_reverse_relation_of_any_name_hides_the_target_but_others_do_not(place, name):
    reverse, other = ("item", name, "user"), ("item", "shown to", "user")
    graph = khop.Graph.from_edges(
        {BUYS: edges("0>0 0>0 0>1"), reverse: edges("1>0 0>0 0>0"), other: edges("0>0")}
    )
    batch = only_batch(place(graph), {BUYS: [[0], [0]]}, negatives=0)
    assert fields(batch)[2] == {BUYS: [], reverse: [0], other: [0]}


@pytest.mark.parametrize("temporal", ["uniform", "last"])
def test_a_timed_target_sees_its_pairs_earlier_event_but_never_itself(place, temporal):
    graph = place(khop.Graph.from_edges(edges("0>1 0>1"), time=[1, 5]))
    batch = only_batch(graph, [[0], [1]], [1], negatives=0, seed_time=[5], temporal=temporal)
    assert batch.e_id.tolist() == [0]
    with pytest.raises(ValueError, match="hide_targets=False"):
        only_batch(graph, [[0], [1]], seed_time=[5], inclusive=True)


def test_a_target_without_a_time_of_its_own_is_hidden_on_a_timed_graph():
    graph = khop.Graph.from_edges(edges("0>1 2>1"), node_time=[0, 0, 0])
    assert only_batch(graph, [[0], [1]], negatives=0, seed_time=[5]).e_id.tolist() == [1]


def test_negatives_are_the_only_items_that_a_user_lacks(device):
    pairs = " ".join(f"{u}>{(u + i) % 3}" for u in range(5) for i in (0, 1))
    batch = only_batch(shop(pairs, 3), {BUYS: edges(pairs)}, negatives=20, device=device)
    assert len(negatives(batch)) == 200
    assert set(negatives(batch)) == {(u, (u + 2) % 3) for u in range(5)}


def test_a_user_linked_to_every_item_gets_no_negatives():
    batch = only_batch(shop("0>0 0>1 1>0", 2), {BUYS: edges("0>0 1>0")}, negatives=2)
    assert negatives(batch) == [(1, 1), (1, 1)]
    users, bought, other = batch.triplets[BUYS]
    assert batch.n_id["user"][users].tolist() == batch.n_id["item"][other].tolist() == [1, 1]
    assert batch.n_id["item"][bought].tolist() == [0, 0]


@pytest.mark.parametrize("linked", [1, 500])
def test_negatives_follow_their_weights_however_few_items_are_left(linked):
    graph = shop(" ".join(f"0>{i + 4}" for i in range(linked)), linked + 4)
    weight = {"item": [1, 0, 2, 5] + [5] * linked}
    batch = only_batch(
        graph, {BUYS: [[0], [4]]}, [], negatives=4000, negative_weight=weight, random_seed=0
    )
    assert_frequencies(negatives(batch), {(0, 0): 1 / 8, (0, 2): 2 / 8, (0, 3): 5 / 8})


def test_timed_negatives_exist_by_then_and_may_be_later_edges():
    graph = shop("0>0 0>1 0>2", 5, time={BUYS: [5, 2, 8]}, node_time={"item": [0, 0, 0, 6, 5]})
    options = {"negatives": 200, "seed_time": {BUYS: [5]}}
    assert set(negatives(only_batch(graph, {BUYS: [[0], [0]]}, **options))) == {(0, 2), (0, 4)}
    unfiltered = only_batch(graph, {BUYS: [[0], [0]]}, filter_negatives=False, **options)
    assert {item for _, item in negatives(unfiltered)} == {0, 1, 2, 4}


def test_a_negative_is_never_a_held_out_target_or_the_source():
    batch = only_batch(khop.Graph.from_edges(edges("0>1"), 5), edges("0>2 3>0"), negatives=50)
    assert {d for s, d in as_set(batch.n_id[batch.pairs[:, 2:]]) if s == 0} == {4}


@pytest.mark.parametrize("fixed", [False, True])
def test_fixed_negatives_repeat_in_every_epoch(fixed):
    pairs = edges("0>0 1>1 2>2")
    loader = khop.LinkLoader(
        shop("0>0 1>1 2>2", 10**5),
        {BUYS: pairs},
        [],
        batch_size=2,
        shuffle=True,
        fixed_negatives=fixed,
    )
    epochs = [{pair for batch in loader for pair in negatives(batch)} for _ in range(2)]
    assert (epochs[0] == epochs[1]) == fixed


@pytest.mark.parametrize("disjoint", [False, True])
def test_several_target_relations_share_a_loader(device, disjoint):
    follows = ("user", "follows", "user")
    pairs = {BUYS: torch.randint(40, (2, 90)), follows: torch.randint(40, (2, 50))}
    graph = khop.add_reverse_relations(khop.Graph.from_edges(pairs))
    options = {"batch_size": 32, "shuffle": True, "disjoint": disjoint, "device": device}
    seen = dict.fromkeys(pairs, 0)
    for batch in khop.LinkLoader(graph, pairs, [3, 3], negatives=2, **options):
        for key, given in pairs.items():
            ids = batch.input_id[key].cpu()
            rows = batch.pairs[key]
            found = torch.stack([batch.n_id[key[0]][rows[0]], batch.n_id[key[2]][rows[1]]]).cpu()
            assert torch.equal(found[:, : len(ids)], given[:, ids])
            assert not as_set(found[:, len(ids) :]) & as_set(given)
            for relation in (key, (key[2], "rev_" + key[1], key[0])):
                assert not as_set(given[:, batch.e_id[relation].cpu()]) & as_set(given[:, ids])
            seen[key] += len(ids)
    assert seen == {BUYS: 90, follows: 50}


def test_a_target_out_of_range_is_refused():
    with pytest.raises(IndexError, match=r"pairs\[1\]\[0\] is 3, but node type 'item' has 3"):
        only_batch(shop("0>0", 3), {BUYS: [[0], [3]]})


def all_edges(graph, key=None):
    if key is None:
        got = khop.sample(graph, range(graph.num_nodes), [-1])
        return as_set(got.edge_index)
    got = khop.sample(graph, {t: range(n) for t, n in graph.num_nodes.items()}, [-1])
    return as_set(got.edge_index[key])


@pytest.mark.parametrize("seed", range(5))
def test_a_held_out_pair_is_in_no_earlier_part_in_either_direction(seed):
    path = both_ways("0>1 1>2 2>3 3>4 4>5")
    data = khop.Dataset(khop.Graph.from_edges(path), edges={"ends": path.T})
    train, validation, test = parts = khop.split_links(data, 0.2, 0.2, random_seed=seed)
    sets = [as_set(part.pairs) for part in parts]
    assert [len(pairs) for pairs in sets] == [6, 2, 2]
    assert set.union(*sets) == as_set(path)
    assert all(as_set(part.pairs.flip(0)) == as_set(part.pairs) for part in parts)
    assert all_edges(train.data.graph) == all_edges(validation.data.graph) == sets[0]
    assert all_edges(test.data.graph) == sets[0] | sets[1] == as_set(test.data.edges["ends"].T)


def test_a_typed_split_removes_held_out_pairs_from_the_reverse_relation():
    graph = khop.add_reverse_relations(khop.Graph.from_edges({BUYS: torch.randint(15, (2, 200))}))
    train, _, test = khop.split_links(graph, relation=BUYS)
    kept = as_set(train.pairs[BUYS])
    assert all_edges(train.data.graph, REVERSE) == {(item, user) for user, item in kept}
    assert test.pairs[BUYS].numel()
    assert not kept & as_set(test.pairs[BUYS])


def test_a_split_by_time_keeps_equal_times_together():
    times = [7, 1, 2, 3, 4, 5, 5, 5, 8, 9]
    graph = khop.Graph.from_edges(torch.randint(5, (2, 10)), time=times)
    parts = khop.split_links(graph, 0.2, 0.2, by_time=True)
    assert [part.time.tolist() for part in parts] == [[1, 2, 3, 4], [7, 5, 5, 5], [8, 9]]
    assert [part.data.graph.num_edges for part in parts] == [4, 8, 10]


@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize("count", [0, 3, 400])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("grouped", [False, True])
def test_a_parts_graph_has_the_bits_of_one_built_from_its_edges(by_time, count, dtype, grouped):
    pairs, time = torch.randint(30, (2, count)), torch.randint(20, (count,))
    if grouped:  # the graph then stores no edge ids
        pairs[1], time = pairs[1].sort().values, time.sort().values
    weight, born = (torch.rand(count, dtype=dtype) - 0.1).relu(), torch.randint(20, (30,))

    def graph_of(ids):
        extras = {"weight": weight[ids], "time": time[ids], "node_time": born}
        return khop.Graph.from_edges(pairs[:, ids], 30, **extras)

    everything = torch.arange(count)
    data = khop.Dataset(graph_of(everything), edges={"id": everything})
    parts = khop.split_links(data, 0.3, 0.3, by_time=by_time)
    assert sum(part.pairs.shape[1] for part in parts) == count
    assert torch.equal(parts[0].pairs, pairs[:, parts[0].data.edges["id"]])
    for part in parts:
        found, expected = map(structure_of, (part.data.graph, graph_of(part.data.edges["id"])))
        torch.testing.assert_close(found.edge_arrays, expected.edge_arrays, atol=0, rtol=0)
        torch.testing.assert_close(found.node_arrays, expected.node_arrays, atol=0, rtol=0)


def test_among_many_relations_without_mirrors_a_reverse_is_hidden_in_all():
    keys = [("a", f"r{i}", "a") for i in range(4)]
    lists = [[[0, 2], [1, 3]], [[1, 2], [0, 0]], [[1, 3, 0], [0, 0, 1]], [[3], [1]]]
    graph = khop.Graph.from_edges(dict(zip(keys, lists, strict=True)))
    targets = {keys[0]: [[0], [1]], keys[3]: [[3], [1]]}
    first, second = khop.LinkLoader(graph, targets, [-1], batch_size=1, negatives=0)
    assert [first.e_id[key].tolist() for key in keys] == [[], [1], [1, 2], [0]]
    assert [sorted(second.e_id[key].tolist()) for key in keys] == [[0, 1], [], [2], []]


@pytest.mark.parametrize("weighted", [False, True])
def test_a_hub_hides_its_targets_and_draws_evenly_from_the_rest(weighted):
    leaves = torch.arange(1, 5001)
    pairs = torch.stack([leaves, torch.zeros_like(leaves)])
    graph = khop.Graph.from_edges(pairs, weight=torch.ones(5000))
    options = {"batch_size": 4990, "negatives": 0, "weighted": weighted, "random_seed": 0}
    kept = [0, 1, 77, 78, 2500, 2502, 4096, 4997, 4998, 4999]
    targets = pairs[:, [i for i in range(5000) if i not in kept]]
    loader = khop.LinkLoader(graph, targets, [3], **options)
    drawn = [e for _ in range(100) for batch in loader for e in batch.e_id.tolist()]
    assert_frequencies(drawn, dict.fromkeys(kept, 0.1))
