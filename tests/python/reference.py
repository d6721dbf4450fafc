"""A slow, plain sampler, and random cases to compare khop with it.

Where the reference has a choice it takes khop's, after checking that the choice was allowed.
Everything else, the order of nodes and edges included, it works out by itself.
"""

import random
from dataclasses import dataclass, field

import numpy as np

import khop


@dataclass
class Case:
    counts: dict
    edges: dict
    seeds: dict
    fanouts: dict
    typed: bool
    weight: dict = field(default_factory=dict)
    time: dict = field(default_factory=dict)
    node_time: dict = field(default_factory=dict)
    seed_time: dict = field(default_factory=dict)
    exclude: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)

    def given(self, values):
        """As a user would pass it."""
        if not values:
            return None
        return values if self.typed else next(iter(values.values()))

    def field(self, value, key):
        value = value[key] if self.typed else value
        return value.tolist() if hasattr(value, "tolist") else value

    def graph(self):
        pairs = {r: np.array(e, dtype=np.int64).reshape(-1, 2).T for r, e in self.edges.items()}
        extras = {name: self.given(getattr(self, name)) for name in ("weight", "time", "node_time")}
        return khop.Graph.from_edges(self.given(pairs), self.given(self.counts), **extras)

    def arguments(self):
        return {
            "seeds": self.given(self.seeds),
            "fanouts": self.given(self.fanouts),
            "seed_time": self.given(self.seed_time),
            "exclude": self.given(self.exclude),
            **self.options,
        }


def random_case(seed):
    rng = random.Random(seed)
    chance = lambda p=0.3: rng.random() < p  # noqa: E731
    ints = lambda bound, n: [rng.randrange(bound) for _ in range(n)]  # noqa: E731
    typed = chance(0.5)
    counts = {t: rng.choice([1, 3, 12, 40, 2000]) for t in ("abc" if typed else "a")}
    keys = [("a", "r", "a")]
    if typed:
        keys += [("a", "s", "b"), ("b", "t", "c"), ("c", "s", "a"), ("b", "s", "a")]
        rng.shuffle(keys)
    edges = {}
    for key in keys:
        size = rng.choice([0, 5, 40, 150])
        edges[key] = list(zip(*(ints(min(counts[key[i]], 40), size) for i in (0, 2)), strict=True))
        if chance():
            edges[key].sort(key=lambda edge: edge[1])
    hops = rng.choice([0, 1, 2, 2, 3])
    case = Case(
        counts,
        edges,
        {t: ints(min(n, 40), rng.choice([0, 1, 4])) for t, n in counts.items()},
        {key: [rng.choice([-1, 0, 1, 2, 3, 35]) for _ in range(hops)] for key in keys},
        typed,
    )
    case.options = {n: chance() for n in ("replace", "disjoint", "induced", "resample")}
    some = lambda names: [n for i, n in enumerate(names) if i == 0 or chance(0.7)]  # noqa: E731
    if chance(0.4):
        pool = rng.choice([[0, 0, 1, 5], [1e-30, 1, 1e30], [0.5, 2]])
        case.weight = {key: rng.choices(pool, k=len(edges[key])) for key in some(keys)}
        case.options["weighted"] = chance(0.8)
    if chance(0.4):
        case.time = {key: ints(10, len(edges[key])) for key in some(keys)}
    if chance():
        case.node_time = {t: ints(10, counts[t]) for t in some(counts)}
    if (case.time or case.node_time) and chance(0.85):
        case.seed_time = {t: ints(13, len(ids)) for t, ids in case.seeds.items()}
        case.options |= {"inclusive": chance(), "window": rng.choice([None, None, 0, 4])}
        if chance():
            case.options |= {"temporal": "last", "replace": False, "weighted": False}
    if chance():
        case.exclude = {key: ints(len(e), len(e) // 3) for key, e in edges.items() if e}
    if case.options["replace"] and hops > 1:  # keeps the reference quick
        case.fanouts = {key: [min(k, 3) for k in ks] for key, ks in case.fanouts.items()}
    return case


def eligible_edges(case, key, node, now):
    """The ids of the edges that `node` may draw, in list order."""
    times, node_times = case.time.get(key), case.node_time.get(key[0])
    window = case.options.get("window")

    def in_time(t):
        upper = t <= now if case.options.get("inclusive") else t < now
        return upper and (window is None or t >= now - window)

    found = []
    for e, (source, destination) in enumerate(case.edges[key]):
        if destination != node or e in case.exclude.get(key, ()):
            continue
        stamps = [table[i] for table, i in ((times, e), (node_times, source)) if table]
        if now is not None and not all(map(in_time, stamps)):
            continue
        if case.options.get("weighted") and key in case.weight and case.weight[key][e] == 0:
            continue
        found.append((stamps[0] if stamps else 0, e))
    return [e for _, e in sorted(found)]


def checked_choice(case, eligible, fanout, offered):
    """The edges that khop drew for one node, which are the next ones of `offered`."""
    replace = case.options.get("replace") and fanout >= 0
    count = len(eligible) if fanout < 0 else min(fanout, len(eligible))
    chosen = [next(offered) for _ in range(fanout if replace and eligible else count)]
    assert set(chosen) <= set(eligible)
    if not replace:
        assert len(set(chosen)) == count
        if count == len(eligible) or case.options.get("temporal") == "last":
            assert chosen == eligible[len(eligible) - count :]
    return chosen


def check_sample(case, got):
    types, keys = sorted(case.counts), sorted(case.edges)
    disjoint = case.options.get("disjoint") or bool(case.seed_time)
    root_times = [time for t in types for time in case.seed_time.get(t, ())]
    now = lambda root: root_times[root] if root_times else None  # noqa: E731
    roots = iter(range(10**9))
    nodes = {t: [(next(roots) if disjoint else 0, v) for v in case.seeds[t]] for t in types}
    rows = {t: {node: i for i, node in reversed(list(enumerate(nodes[t])))} for t in types}
    ends = {t: [0, len(nodes[t])] for t in types}
    offered = {key: iter(case.field(got.e_id, key)) for key in keys}
    hops = {key: [] for key in keys}  # per hop: (source row, destination row, edge id)

    for hop in range(len(case.fanouts[keys[0]])):
        for key in keys:
            source_type, _, t = key
            hops[key].append([])
            for row in range(0 if case.options.get("resample") else ends[t][hop], ends[t][hop + 1]):
                root, v = nodes[t][row]
                eligible = eligible_edges(case, key, v, now(root))
                for e in checked_choice(case, eligible, case.fanouts[key][hop], offered[key]):
                    source = (root, case.edges[key][e][0])
                    if source not in rows[source_type]:
                        rows[source_type][source] = len(nodes[source_type])
                        nodes[source_type].append(source)
                    hops[key][hop].append((rows[source_type][source], row, e))
        for t in types:
            ends[t].append(len(nodes[t]))

    for t in types:
        assert case.field(got.n_id, t) == [v for _, v in nodes[t]]
        assert case.field(got.batch_size, t) == len(case.seeds[t])
        assert case.field(got.num_sampled_nodes, t) == np.diff(ends[t]).tolist()
        if disjoint:
            assert case.field(got.batch, t) == [root for root, _ in nodes[t]]
    assert disjoint or got.batch is None

    for key in keys:
        edges = [edge for drawn in hops[key] for edge in drawn]
        eligible = [eligible_edges(case, key, v, now(root)) for root, v in nodes[key[2]]]
        if case.options.get("induced"):
            drawn = {(row, e) for _, row, e in edges}
            for row, (root, _) in enumerate(nodes[key[2]]):
                for e in eligible[row]:
                    source = rows[key[0]].get((root, case.edges[key][e][0]))
                    if source is not None and (row, e) not in drawn:
                        edges.append((source, row, e))
        found = zip(*case.field(got.edge_index, key), case.field(got.e_id, key), strict=True)
        assert list(found) == edges
        assert case.field(got.num_sampled_edges, key) == [len(drawn) for drawn in hops[key]]

        assert len(got.blocks) == len(hops[key])
        for hop, layer in enumerate(reversed(got.blocks)):
            block = layer[key] if case.typed else layer
            used = hops[key][hop if case.options.get("resample") else 0 : hop + 1]
            found = zip(*block.edge_index.tolist(), block.e_id.tolist(), strict=True)
            assert list(found) == [edge for drawn in used for edge in drawn]
            assert block.num_src_nodes == ends[key[0]][hop + 2]
            assert block.num_dst_nodes == ends[key[2]][hop + 1]
            known = block.num_src_nodes if key[0] == key[2] else block.num_dst_nodes
            assert block.eligible_degrees().tolist() == [len(e) for e in eligible[:known]]
