"""Public jobs as a user would run them. Each imports "data", and scores the predictions of "run".

The scoring uses nothing of khop's.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import scipy.stats

from khop.cli import main

DATA = Path(os.environ.get("KHOP_TEST_DATA", Path(__file__).resolve().parents[2] / "shared/data"))
DATA = DATA.resolve()
PARTS_BY_ID = np.array(["train"] * 6 + ["val"] * 2 + ["test"] * 2)  # modulo 10


class Job(NamedTuple):
    title: str
    metric: str
    flags: list[object]
    score: Callable[[], float]


def khop(*arguments: object) -> None:
    if status := main([str(argument) for argument in arguments]):
        raise SystemExit(status)


def predicted(*flags: object) -> pd.DataFrame:
    khop("predict", "run", "--out", "predictions.parquet", *flags)
    return pd.read_parquet("predictions.parquet")


def auc(scores: pd.Series, positive: pd.Series) -> float:
    """By Mann and Whitney's rank sum."""
    positive = np.asarray(positive)
    ranks, count = scipy.stats.rankdata(scores), positive.sum()
    return (ranks[positive].sum() - count * (count + 1) / 2) / (count * (~positive).sum())


def accuracy_on(nodes: pd.DataFrame, label: str) -> Callable[[], float]:
    test = (nodes["part"] == "test").to_numpy()
    return lambda: (predicted()["prediction"] == nodes[label].astype(str))[test].mean()


def tolokers() -> Job:
    given = np.load(DATA / "tolokers.npz")
    nodes = pd.DataFrame(given["node_features"]).add_prefix("feature_")
    nodes["banned"], nodes["part"] = given["node_labels"], "train"
    for part in ("val", "test"):
        nodes.loc[given[f"{part}_masks"][0], "part"] = part
    nodes.to_csv("nodes.csv", index_label="id")
    pd.DataFrame(given["edges"], columns=["source", "target"]).to_csv("edges.csv", index=False)
    tables = "--edges", "edges.csv", "--nodes", "nodes.csv"
    khop("import", "data", *tables, "--label", "banned", "--undirected")
    test = nodes["part"] == "test"

    def score() -> float:
        return auc(predicted()["probability_1"][test], nodes["banned"][test] == 1)

    return Job("Tolokers", "roc_auc", ["--split", "part"], score)


def facebook() -> Job:
    folder = DATA / "facebook_pages"
    nodes = pd.read_csv(folder / "nodes.csv")[["id", "page_type"]]
    nodes["part"] = PARTS_BY_ID[nodes["id"] % 10]
    nodes.to_csv("nodes.csv", index=False)
    tables = "--edges", folder / "edges.csv", "--nodes", "nodes.csv"
    columns = "--features", folder / "features.npz", "--label", "page_type"
    khop("import", "data", *tables, *columns, "--undirected")
    return Job("Facebook pages", "accuracy", ["--split", "part"], accuracy_on(nodes, "page_type"))


def _relation(file: Path, source: str, name: str, target: str) -> str:
    return (
        f'[[edges]]\nfile = "{file}"\nsource_type = "{source}"\nname = "{name}"\n'
        f'target_type = "{target}"\nreverse = true\nheader = false\n'
    )


def acm() -> Job:
    folder = DATA / "acm"
    nodes = pd.DataFrame({"field": np.load(folder / "labels.npy").astype(int)})
    nodes["part"] = PARTS_BY_ID[nodes.index % 10]
    nodes.to_csv("papers.csv", index_label="id")
    for name in ("p_feat.npz", "a_feat.npz"):
        scipy.sparse.save_npz(name, (scipy.sparse.load_npz(folder / name) > 0).astype(np.float32))
    Path("schema.toml").write_text(
        '[nodes.paper]\nfile = "papers.csv"\nlabel = "field"\nfeatures = "p_feat.npz"\n'
        '[nodes.author]\nfeatures = "a_feat.npz"\n[nodes.subject]\n'
        + _relation(folder / "pa.txt", "paper", "by", "author")
        + _relation(folder / "ps.txt", "paper", "about", "subject")
    )
    khop("import", "data", "--schema", "schema.toml")
    return Job("ACM", "accuracy", ["--split", "part"], accuracy_on(nodes, "field"))


def lastfm() -> Job:
    folder = DATA / "lastfm"
    Path("schema.toml").write_text(
        "[nodes.listener]\ncount = 1893\n[nodes.artist]\ncount = 4490\n"
        + _relation(folder / "train.txt", "listener", "plays", "artist")
    )
    khop("import", "data", "--schema", "schema.toml")
    test = pd.read_csv(folder / "test.txt", sep="\t", names=["source", "target", "plays"])

    def score() -> float:
        found = test.merge(predicted("--top-k", 20), how="left", on=["source", "target"])
        return found["rank"].notna().groupby(found["source"]).mean().mean()

    return Job("Last.fm", "recall@20", ["--refit", "--test-edges", folder / "test.txt"], score)


def bitcoin() -> Job:
    ratings = pd.read_csv(DATA / "edge_lists/soc-sign-bitcoinotc.csv")
    ratings["sign"] = np.where(ratings.pop("feature") > 0, "trust", "distrust")
    ratings.to_csv("ratings.csv", index=False)
    khop("import", "data", "--edges", "ratings.csv", "--time", "time", "--edge-label", "sign")
    test = ratings["time"] >= ratings["time"].quantile(0.8)

    def score() -> float:
        return auc(predicted()["probability_distrust"][test], ratings["sign"][test] == "distrust")

    return Job("Bitcoin OTC, signs", "roc_auc", [], score)


def college() -> Job:
    file = DATA / "edge_lists/CollegeMsg.txt"
    khop("import", "data", "--edges", file, "--time", 3)
    events = pd.read_csv(file, sep=" ", names=["source", "target", "time"])
    test = events[events["time"] >= events["time"].quantile(0.85)]
    others = np.random.default_rng(0).choice(np.unique(events[["source", "target"]]), len(test))
    pd.concat([test, test.assign(target=others)]).to_csv("pairs.csv", index=False)
    is_message = np.arange(2 * len(test)) < len(test)
    return Job(
        "CollegeMsg", "auc", [], lambda: auc(predicted("--pairs", "pairs.csv")["score"], is_message)
    )


def fb15k237() -> Job:
    """An answer beyond the 200 that are listed counts as 0, so the score is a lower bound."""
    folder, names = DATA / "fb15k237", ["source", "relation", "target"]
    khop("import", "data", "--edges", folder / "train.txt.gz", "--relation", 2, "--no-header")

    def both_ways(part: str) -> pd.DataFrame:
        triples = pd.read_csv(folder / f"{part}.txt.gz", sep="\t", names=names)
        inverse = triples.rename(columns={"source": "target", "target": "source"})
        return pd.concat([triples, inverse.assign(relation="rev_" + inverse["relation"])])

    train, validation, test = map(both_ways, ("train", "valid", "test"))
    queries = test[test["source"].isin(train["source"])][names[:2]].drop_duplicates()
    queries.to_csv("queries.csv", index=False)
    true = pd.concat([validation, test]).drop_duplicates().assign(is_true=True)

    def score() -> float:
        found = predicted("--nodes", "queries.csv", "--top-k", 200).merge(true, how="left")
        is_wrong = found["is_true"].isna()
        found["filtered"] = 1 + is_wrong.groupby([found["source"], found["relation"]]).cumsum()
        return (1 / test.merge(found, how="left")["filtered"]).fillna(0).mean()

    return Job("FB15k-237", "mrr", ["--test-edges", folder / "test.txt.gz"], score)


def _formula_1(label: str) -> tuple[list[object], Callable[[], tuple[pd.DataFrame, pd.Series]]]:
    """The flags, and what gives the test examples' predictions and labels."""
    file = DATA / f"f1/examples/{label}.csv"
    khop("schema", DATA / "f1", "--out", "schema.toml")
    khop("import", "data", "--schema", "schema.toml")
    test = pd.read_csv(file).query("split == 'test'")
    flags = ["--examples", file, "--node-type", "drivers", "--id", "driverId", "--time", "date"]
    flags += ["--label", label, "--split", "split"]
    return flags, lambda: (predicted("--examples", file).loc[test.index], test[label])


def dnf() -> Job:
    flags, outcome = _formula_1("dnf")

    def score() -> float:
        said, labels = outcome()
        return auc(said["probability_1"], labels == 1)

    return Job("Formula 1, not finishing", "roc_auc", flags, score)


def position() -> Job:
    flags, outcome = _formula_1("position")

    def score() -> float:
        said, labels = outcome()
        return (said["prediction"] - labels).abs().mean()

    return Job("Formula 1, mean position", "mae", flags, score)


JOBS = {
    job.__name__: job
    for job in (tolokers, facebook, acm, lastfm, bitcoin, college, fb15k237, dnf, position)
}
