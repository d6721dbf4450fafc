"""khop.dgl's graphs and messages, on cases worked by hand."""

import copy
import math
import pickle

import pytest
import torch

import khop.dgl as dgl
import khop.dgl.function as fn


def column(*values, device="cpu"):
    return torch.tensor(values, dtype=torch.float32, device=device).unsqueeze(1)


def lists(tensors):
    return [tensor.tolist() for tensor in tensors]


def diamond(device="cpu"):
    """2>3, 0>1, 1>3 and 0>2, with h = 1, 2, 3, 4 and w = 10, 20, 30, 40."""
    g = dgl.graph(([2, 0, 1, 0], [3, 1, 3, 2]), device=device)
    g.ndata["h"], g.edata["w"] = (
        column(1, 2, 3, 4, device=device),
        column(10, 20, 30, 40, device=device),
    )
    return g


def shop(device="cpu"):
    """Item 0 hears from users 0 and 1 and from the tag; item 1 from user 1; item 2 from nobody."""
    edges = {
        ("user", "rates", "item"): ([0, 1, 1], [0, 0, 1]),
        ("tag", "marks", "item"): ([0], [0]),
    }
    g = dgl.heterograph(edges, {"user": 2, "tag": 1, "item": 3}, device=device)
    g.ndata["h"] = {"user": column(-1, -2, device=device), "tag": column(-7, device=device)}
    return g


def test_edges_and_degrees_follow_the_given_order(device):
    g = diamond(device)
    assert (g.num_nodes(), g.num_edges(), g.canonical_etypes) == (4, 4, [("_N", "_E", "_N")])
    assert lists(g.edges()) == [[2, 0, 1, 0], [3, 1, 3, 2]]
    assert lists(g.edges("all", "srcdst")) == [[0, 0, 1, 2], [1, 2, 3, 3], [1, 3, 2, 0]]
    assert lists(g.find_edges([2, 1])) == [[1, 0], [3, 1]]
    assert lists([g.in_degrees(), g.out_degrees(), g.in_degrees([3, 0])]) == [
        [0, 1, 1, 2],
        [2, 1, 1, 0],
        [2, 0],
    ]
    assert g.in_degrees(3) == 2
    assert g.int().edges()[0].dtype == torch.int32


def test_compressed_forms_give_the_same_graph():
    by_destination = dgl.graph(("csc", ([0, 0, 1, 2, 4], [0, 0, 2, 1], [1, 3, 0, 2])))
    by_source = dgl.graph(("csr", ([0, 2, 3, 4, 4], [1, 2, 3, 3], [1, 3, 2, 0])))
    assert lists(by_destination.edges()) == lists(by_source.edges()) == lists(diamond().edges())


def test_a_relation_shares_its_fields_with_its_graph():
    g = shop()
    rates = g["rates"]
    assert (g.ntypes, g.etypes) == (["item", "tag", "user"], ["marks", "rates"])
    assert (rates.srctypes, rates.dsttypes) == (["user"], ["item"])
    rates.update_all(fn.copy_u("h", "m"), fn.sum("m", "total"))
    assert g.nodes["item"].data["total"].tolist() == [[-3], [-2], [0]]


def test_a_scope_restores_fields_even_after_an_error():
    g = diamond()

    def change():
        with g.local_scope():
            g.ndata["new"] = g.ndata.pop("h")
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        change()
    assert list(g.ndata) == ["h"]
    g.local_var().ndata.clear()
    assert list(g.ndata) == ["h"]


def test_transforms_keep_dgls_edge_order(device):
    g = dgl.graph(([1, 0, 1], [1, 1, 0]), device=device)
    g.edata["w"] = column(5, 6, 7, device=device)
    looped = dgl.add_self_loop(g)
    assert lists(looped.edges()) == [[1, 0, 1, 0, 1], [1, 1, 0, 0, 1]]
    assert looped.edata["w"].flatten().tolist() == [5, 6, 7, 1, 1]
    assert dgl.add_self_loop(g, fill_data="sum").edata["w"][3:].flatten().tolist() == [7, 11]
    assert dgl.remove_self_loop(g).edata["w"].flatten().tolist() == [6, 7]
    both = dgl.add_reverse_edges(g, copy_edata=True)
    assert lists([*both.edges(), both.edata[dgl.EID]]) == [
        [1, 0, 1, 1, 0],
        [1, 1, 0, 0, 1],
        [0, 1, 2, 1, 2],
    ]
    assert lists(dgl.to_bidirected(g).edges()) == [[0, 1, 1], [1, 0, 1]]
    assert g.num_edges() == 3


@pytest.mark.parametrize(
    ("message", "reduce", "expected"),
    [
        (fn.copy_u("h", "m"), fn.sum, [0, 1, 1, 5]),
        (fn.copy_e("w", "m"), fn.mean, [0, 20, 40, 20]),
        (fn.u_mul_e("h", "w", "m"), fn.max, [0, 20, 40, 60]),
        (fn.e_sub_u("w", "h", "m"), fn.min, [0, 19, 39, 7]),
        (fn.v_div_u("h", "h", "m"), fn.max, [0, 2, 3, 2]),
        (fn.u_dot_v("h", "h", "m"), fn.sum, [0, 2, 3, 20]),
        (lambda e: {"m": e.src["h"] + e.dst["h"] * e.data["w"]}, fn.sum, [0, 41, 121, 165]),
    ],
)
def test_messages_reduce_to_hand_worked_values(message, reduce, expected, device):
    g = diamond(device)
    g.update_all(message, reduce("m", "out"))
    assert g.ndata["out"].tolist() == [[value] for value in expected]
    assert "m" not in g.edata


def test_rows_broadcast_from_the_right():
    g = dgl.graph(([0], [1]))
    g.ndata["h"], g.edata["w"] = torch.ones(2, 2, 2), torch.tensor([[2.0, 3.0]])
    g.update_all(fn.u_mul_e("h", "w", "m"), fn.sum("m", "out"))
    assert g.ndata["out"][1].tolist() == [[2, 3], [2, 3]]


def test_a_reduce_function_gets_its_mailbox_in_edge_order(device):
    g = diamond(device)
    g.ndata["h"].requires_grad_()
    g.update_all(fn.copy_u("h", "m"), lambda nodes: {"first": nodes.mailbox["m"][:, 0]})
    assert g.ndata["first"].flatten().tolist() == [0, 1, 1, 3]
    g.ndata["first"].sum().backward()
    assert g.ndata["h"].grad.flatten().tolist() == [2, 0, 1, 0]


@pytest.mark.parametrize(
    ("reduce", "cross", "expected"),
    [
        (fn.sum, "sum", [-10, -2, 0]),
        (fn.sum, "mean", [-5, -1, 0]),
        (fn.sum, "max", [-3, 0, 0]),
        (fn.sum, "min", [-7, -2, 0]),
        (fn.sum, "stack", [-7, -3, 0, -2, 0, 0]),
        (fn.sum, lambda parts: parts[0] - parts[1], [4, -2, 0]),
        (fn.max, "max", [-1, -2, 0]),
    ],
)
def test_cross_reducers(reduce, cross, expected, device):
    g, functions = shop(device), (fn.copy_u("h", "m"), reduce("m", "out"))
    g.multi_update_all({"rates": functions, "marks": functions}, cross)
    assert g.nodes["item"].data["out"].flatten().tolist() == expected


@pytest.mark.parametrize(
    ("reduce", "expected"), [(fn.max, [-1, -2, 0]), (fn.mean, [-10 / 3, -2, 0])]
)
def test_without_an_edge_type_all_edges_count_alike(reduce, expected):
    g = shop()
    g.update_all(fn.copy_u("h", "m"), reduce("m", "out"))
    assert g.ndata["out"]["item"].flatten().tolist() == pytest.approx(expected)


def test_edge_softmax(device):
    g, scores = diamond(device), column(0, 0, math.log(3), math.log(4), device=device)
    assert dgl.ops.edge_softmax(g, scores).flatten().tolist() == pytest.approx([0.25, 1, 0.75, 1])
    by_source = dgl.nn.functional.edge_softmax(g, scores, norm_by="src")
    assert by_source.flatten().tolist() == pytest.approx([1, 0.2, 1, 0.8])
    typed = {"rates": column(900, 900, 0, device=device), "marks": column(900, device=device)}
    shares = dgl.ops.edge_softmax(shop(device), typed)
    assert shares["user", "rates", "item"].flatten().tolist() == pytest.approx([1 / 3, 1 / 3, 1])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))])
def test_graphs_and_blocks_can_be_copied_after_a_backward_pass(duplicate):
    g = diamond()
    (block,) = dgl.dataloading.NeighborSampler([-1]).sample(g, [3])[2]
    for given in (g, block):
        dgl.nn.SAGEConv(1, 1, "mean")(
            given, given.srcdata["h"].clone().requires_grad_()
        ).sum().backward()
        twin = duplicate(given)
        twin.update_all(fn.u_mul_e("h", "w", "m"), fn.sum("m", "out"))
        assert twin.dstdata["out"][-1].item() == 90
        assert "out" not in given.dstdata


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: dgl.knn_graph, AttributeError, "does not offer dgl.knn_graph"),
        (lambda: dgl.nn.EdgeConv, AttributeError, "does not offer dgl.nn.EdgeConv"),
        (lambda: fn.prod, AttributeError, "does not offer dgl.function.prod"),
        (lambda: diamond().pull, AttributeError, "does not offer DGLGraph.pull"),
        (lambda: dgl.DGLGraph([]), NotImplementedError, "use dgl.graph"),
        (lambda: diamond().nodes[0], NotImplementedError, "by id"),
        (lambda: shop()["user", :, "item"], NotImplementedError, "one edge type"),
        (lambda: diamond().apply_edges(fn.copy_u("h", "m"), [0]), NotImplementedError, "some of"),
        (lambda: dgl.graph(([0, 9], [1, 1]), num_nodes=3), IndexError, "9.*3 nodes"),
        (lambda: dgl.graph(([0, 1], [1])), dgl.DGLError, "2 sources but 1 dest"),
        (lambda: dgl.graph(([0.5], [1])), TypeError, "integers"),
        (lambda: dgl.graph(("csc", ([0, 1, 2], [0, 1], [1, 1]))), dgl.DGLError, "each of 0 to 1"),
        (lambda: diamond().ndata.update(x=torch.ones(3)), dgl.DGLError, "'x'.*needs 4 rows"),
        (lambda: diamond().in_degrees([-1]), IndexError, "-1 is not one of the 4"),
        (lambda: shop().edges(), dgl.DGLError, "could mean any of"),
        (lambda: shop().num_nodes("shop"), dgl.DGLError, "'shop'"),
        (lambda: dgl.add_self_loop(shop(), etype="rates"), dgl.DGLError, "one node type"),
        (
            lambda: diamond().update_all(fn.copy_u("x", "m"), fn.sum("m", "o")),
            KeyError,
            "no field 'x'",
        ),
        (
            lambda: diamond().update_all(fn.copy_u("h", "m"), fn.sum("n", "o")),
            dgl.DGLError,
            "reads 'n'",
        ),
        (lambda: diamond().apply_edges(lambda e: {"m": torch.ones(3)}), dgl.DGLError, "4 rows"),
    ],
)
def test_what_is_wrong_or_not_offered_says_so(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("values", [[True, False, False], [2**62 + 1, 5, 6]])
def test_flags_and_integers_are_copied_to_edges(values, device):
    g = dgl.graph(([2, 0], [0, 1]), device=device)
    g.ndata["v"] = v = torch.tensor(values, device=device)
    g.apply_edges(dgl.function.copy_u("v", "u"))
    g.apply_edges(dgl.function.copy_e("u", "e"))
    torch.testing.assert_close((g.edata["u"], g.edata["e"]), (v[[2, 0]], v[[2, 0]]))
