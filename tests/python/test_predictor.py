"""`khop.Predictor` answers as `khop.predict` does, whatever else it is asked or told."""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import torch

import khop
from khop._serving import kept, scheduler
from khop._serving.predictor import scheduler_of, submit
from served import COUNT, KINDS, SMALL, assert_same, links, people, train

ON_NODES = [kind for kind, (importing, _) in KINDS.items() if "nodes" in importing]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ids(count=COUNT):
    return [f"p{i}" for i in range(count)]


def together(predictor, questions):
    """Asks them all while the predictor is held up, so that they meet in its queue."""
    futures = []

    def ask():
        for asked in questions:
            names = "ids", "pairs", "relation", "time", "top_k"
            futures.append(submit(predictor, *map(asked.get, names)))
        return scheduler_of(predictor).answers

    scheduler_of(predictor).change(ask)
    return futures


def joined(futures):
    return pd.concat([pd.DataFrame(future.result()) for future in futures], ignore_index=True)


@pytest.mark.parametrize("kind", ON_NODES)
def test_nodes_are_answered_as_predict_does_before_and_after_appends(kind, device, monkeypatch):
    monkeypatch.setattr(kept, "PIECE", 40)
    monkeypatch.setattr(kept, "GPU_FROM", 10)
    train(kind)
    with khop.Predictor("run", writable=True, device=device) as predictor:
        assert_same(
            predictor.predict(["p7", "p3", "p7"]), khop.predict("run", nodes=["p7", "p3", "p7"])
        )
        assert_same(joined(together(predictor, [{"ids": [i]} for i in ids()])), khop.predict("run"))
        for step in (1, 2, 3):
            count, before = COUNT + 2 * step, khop.predict("run")["probability"]
            predictor.append(links(3, count, step), nodes=people([count - 2, count - 1]))
            expected = khop.predict("run")
            assert_same(predictor.predict(ids(count)), expected)
            assert kind == "timed nodes" or abs(expected["probability"][:-2] - before).max() > 1e-4


@pytest.mark.parametrize("kind", ["residual", "gcn", "typed", "three layers"])
def test_an_idle_server_computes_every_answer_ahead_and_again_after_an_append(kind, monkeypatch):
    monkeypatch.setattr(kept, "PIECE", 40)
    monkeypatch.setattr(scheduler, "_IDLE", 0)
    train(kind)

    async def serve(predictor):
        answers, nodes = scheduler_of(predictor).answers, torch.arange(COUNT)
        with scheduler_of(predictor).driven_by(asyncio.get_running_loop()):
            for step in (1, 2):
                await asyncio.sleep(0.01)  # it has begun
                await asyncio.to_thread(predictor.append, links(3, seed=step))
                while not answers.kept.has(0, nodes):
                    await asyncio.sleep(0.01)
                assert_same(await asyncio.to_thread(predictor.predict, ids()), khop.predict("run"))

    with khop.Predictor("run", writable=True) as predictor:
        asyncio.run(asyncio.wait_for(serve(predictor), 120))
        assert_same(predictor.predict(ids()), khop.predict("run"))  # its own thread is back


def test_an_append_drops_only_the_rows_that_it_reaches(monkeypatch):
    chain = pd.DataFrame({"source": ids()[:-1], "target": ids()[1:]})
    khop.import_tables("data", chain, nodes=people(range(COUNT)), label="kind")
    khop.fit("data", "run", hidden=8, epochs=1)
    computed, rows = [], kept.Kept._rows

    def noting(self, t, hops, level):
        computed.append((level, hops.node_ids[t][: hops.nodes_per_hop[t][0]].tolist()))
        return rows(self, t, hops, level)

    with khop.Predictor("run", writable=True) as predictor:
        predictor.predict(ids())
        monkeypatch.setattr(kept.Kept, "_rows", noting)
        predictor.append(pd.DataFrame({"source": ["p40"], "target": ["p10"]}))
        assert_same(predictor.predict(ids()), khop.predict("run"))
    assert computed == [(1, [10]), (2, [10, 11])]


def test_kept_rows_stay_within_the_cache():
    train("residual")
    with khop.Predictor("run", cache=500) as predictor:
        sizes, answers = [], []
        for i in ids():
            answers.append(pd.DataFrame(predictor.predict([i])))
            scheduler_of(predictor).change(lambda: scheduler_of(predictor).answers)
            scheduler_of(predictor).change(lambda: scheduler_of(predictor).answers)
            sizes.append(scheduler_of(predictor).answers.kept.bytes)
    assert max(sizes) <= 500
    assert_same(pd.concat(answers), khop.predict("run"))


def test_examples_are_answered_for_their_times_and_for_now():
    train("examples")
    asked = pd.DataFrame({"id": ["p1", "p2", "p1"], "born": [30, 500, 599]})
    with khop.Predictor("run", writable=True) as predictor:
        for _ in range(2):
            found = predictor.predict(asked["id"], time=asked["born"])
            assert_same(found, khop.predict("run", examples=asked))
            assert_same(predictor.predict(ids()), khop.predict("run", nodes=ids()))
            predictor.append(links(20, seed=1))


@pytest.mark.parametrize("kind", ["links", "timed links", "triples", "edge labels"])
def test_pairs_and_best_links_are_answered_as_predict_does(kind, device):
    train(kind)
    pairs = links(12, seed=5)[["source", "target"]]
    relation = {"relation": "rev_s"} if kind == "triples" else {}
    time = {"time": 300} if "time" in KINDS[kind][0] else {}
    with khop.Predictor("run", writable=True, device=device) as predictor:
        for _ in range(2):
            asked = [{"pairs": pairs[i : i + 4].values, **relation, **time} for i in (0, 4, 8)]
            expected = khop.predict("run", pairs=pairs.assign(**relation, **time))
            assert_same(joined(together(predictor, asked)), expected)
            if kind != "edge labels":
                asked = [{"ids": [i, "p5"], "top_k": 3, **relation} for i in ("p1", "p2")]
                sources = pd.DataFrame({"source": ["p1", "p5", "p2", "p5"], **relation})
                expected = khop.predict("run", nodes=sources, top_k=3)
                assert_same(joined(together(predictor, asked)), expected)
            predictor.append(links(30, COUNT + 3, seed=1))


def test_a_hub_does_not_hold_up_the_requests_behind_it():
    leaves = pd.DataFrame({"source": range(3, 100_000), "target": 0})
    edges = pd.concat([leaves, pd.DataFrame({"source": [0], "target": [1]})])
    nodes = pd.DataFrame({"id": range(100_000), "n": 1.0, "y": ["a", "b"] * 5 + [None] * 99_990})
    khop.import_tables("data", edges, nodes=nodes, label="y")
    khop.fit("data", "run", hidden=4, epochs=1)
    order = []
    for dear in (0, 1):  # the hub, and a node beside it
        with khop.Predictor("run") as predictor:

            def ask(predictor=predictor, dear=dear):
                for node in (dear, 2):
                    future = submit(predictor, [node], None, None, None, None)
                    future.add_done_callback(lambda _, node=node: order.append(node))
                return scheduler_of(predictor).answers

            scheduler_of(predictor).change(ask)
    assert order == [2, 0, 2, 1]


def test_a_faulty_request_fails_alone_and_a_full_queue_at_once():
    train("residual")
    with khop.Predictor("run", queue=3) as predictor:
        good, bad, other = together(
            predictor, [{"ids": ["p1"]}, {"ids": ["p1", "nobody"]}, {"ids": ["p2"]}]
        )
        with pytest.raises(ValueError, match="no node with the id 'nobody'"):
            bad.result()
        assert_same(joined([good, other]), khop.predict("run", nodes=["p1", "p2"]))
        with pytest.raises(queue.Full):
            together(predictor, [{"ids": ["p1"]}] * 4)
    with pytest.raises(ValueError, match="closed"):
        predictor.predict(["p1"])


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({}, "either ids or pairs"),
        ({"ids": []}, "1 to 10,000"),
        ({"ids": ["p1"] * 10_001}, "1 to 10,000"),
        ({"ids": "p1"}, "must be a list"),
        ({"ids": [1.5]}, "integer or text"),
        ({"ids": [True]}, "integer or text"),
        ({"ids": ["p1"], "time": 3}, "takes no time"),
        ({"ids": ["p1"], "top_k": 3}, "takes no pairs, top_k"),
        ({"ids": ["p1"], "top_k": 1001}, "top_k"),
        ({"pairs": [["p1"]]}, "a source and a target"),
    ],
)
def test_a_question_that_does_not_suit_the_run_is_refused(asked, cause):
    train("residual")
    with khop.Predictor("run") as predictor, pytest.raises((ValueError, TypeError), match=cause):
        predictor.predict(**asked)


def test_integer_ids_are_found_at_both_ends_and_never_taken_for_a_near_one():
    numbers = {name: 10 * (COUNT - i) for i, name in enumerate(ids())}
    nodes = people(range(COUNT)).assign(id=list(numbers.values()))
    edges = links(150)[["source", "target"]].map(numbers.get)
    khop.import_tables("data", edges, nodes=nodes, label="kind")
    khop.fit("data", "run", **SMALL)
    with khop.Predictor("run") as predictor:
        ends = [10, 10 * COUNT]
        assert_same(predictor.predict(ends), khop.predict("run", nodes=ends))
        for absent in (-1, 9, 15, 10 * COUNT + 1):
            with pytest.raises(ValueError, match=f"no node with the id {absent}"):
                predictor.predict([10, absent])


def test_it_is_read_only_unless_told_otherwise():
    train("residual")
    with khop.Predictor("run") as predictor, pytest.raises(PermissionError, match="read-only"):
        predictor.append(links(1))


def test_another_writers_rows_are_taken_up_with_the_next_append():
    train("residual")
    with khop.Predictor("run", writable=True) as predictor:
        predictor.predict(ids())
        khop.append_tables("data", links(9, COUNT + 1, 1), nodes=people([COUNT]))
        predictor.append(links(2, COUNT + 1, 2))
        assert_same(predictor.predict(ids(COUNT + 1)), khop.predict("run"))


def test_every_answer_during_a_reload_is_of_the_old_run_or_the_new():
    train("residual")
    old, stop = khop.predict("run")["probability"], threading.Event()

    def ask():
        found = []
        while not stop.is_set():
            found.append(predictor.predict(ids())["probability"])
        return [*found, predictor.predict(ids())["probability"]]

    with khop.Predictor("run") as predictor, ThreadPoolExecutor(2) as pool:
        khop.fit("data", "run", hidden=12, epochs=1, seed=1)
        new, askers = khop.predict("run")["probability"], [pool.submit(ask) for _ in range(2)]
        predictor.reload()
        stop.set()
        for answers in (asker.result() for asker in askers):
            assert all(min(abs(own - old).max(), abs(own - new).max()) < 1e-5 for own in answers)
            assert answers[-1] == pytest.approx(new, abs=1e-5)
