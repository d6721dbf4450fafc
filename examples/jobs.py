"""Four jobs on generated tables, with the models that khop chooses: python examples/jobs.py

People fall into rings, and deal mostly within their own. Three rings commit fraud.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import khop

PEOPLE, RINGS, DEALS, EPOCHS = 1000, 20, 8000, 20
random = np.random.default_rng(0)
ring = np.arange(PEOPLE) % RINGS
payers = random.integers(PEOPLE, size=DEALS)
payees = random.integers(PEOPLE // RINGS, size=DEALS) * RINGS + ring[payers]
deals = pd.DataFrame({"source": payers, "target": payees})


def train(folder: Path, title: str, score: str, epochs: int = EPOCHS) -> Path:
    metrics = khop.fit(folder / "data", folder / "run", epochs=epochs, hidden=32)
    rules = {name: round(own[score], 3) for name, own in metrics["baseline_scores"].items()}
    print(f"{title}: {score} {metrics[f'test_{score}']:.3f}, beside {rules}")
    return folder / "run"


def flag_fraud(folder: Path) -> None:
    refunds = (ring < 3) * 1.5 + random.normal(size=PEOPLE)
    people = pd.DataFrame({"id": range(PEOPLE), "refunds": refunds, "fraud": ring < 3})
    khop.import_tables(folder / "data", deals, nodes=people, label="fraud", undirected=True)
    run = train(folder, "Fraud flags", "roc_auc")
    print(pd.DataFrame(khop.predict(run, nodes=[0], explain=True)))


def recommend(folder: Path) -> None:
    khop.import_tables(folder / "data", deals, undirected=True)
    run = train(folder, "Recommendations", "auc")
    print(pd.DataFrame(khop.predict(run, nodes=[0], top_k=3)))


def label_edges(folder: Path) -> None:
    dated = deals.assign(day=np.arange(DEALS) // 50, disputed=ring[payees] < 3)
    khop.import_tables(folder / "data", dated, time="day", edge_label="disputed")
    run = train(folder, "Edge labels", "roc_auc", epochs=2)
    print(pd.DataFrame(khop.predict(run, pairs=pd.DataFrame({"source": [0], "target": [20]}))))


def complete_a_knowledge_graph(folder: Path) -> None:
    members = pd.DataFrame({"source": range(PEOPLE), "relation": "in", "target": PEOPLE + ring})
    triples = pd.concat([deals.assign(relation="pays"), members])
    khop.import_tables(folder / "data", triples, relation="relation")
    run = train(folder, "Knowledge graph", "auc")
    query = pd.DataFrame({"source": [0], "relation": ["pays"]})
    print(pd.DataFrame(khop.predict(run, nodes=query, top_k=3)))


for job in (flag_fraud, recommend, label_edges, complete_a_knowledge_graph):
    with tempfile.TemporaryDirectory() as scratch:
        job(Path(scratch))
