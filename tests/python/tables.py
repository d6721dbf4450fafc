"""Generated tables that the tests of training share."""

import numpy as np
import pandas as pd

SMALL = {"hidden": 16, "fanouts": (10, 5), "batch_size": 64}


def communities(nodes=400, count=4000):
    """Edges that stay within i % 4."""
    rng = np.random.default_rng(0)
    ends = rng.integers(nodes // 4, size=(2, count)) * 4 + rng.integers(4, size=count)
    return pd.DataFrame({"source": ends[0], "target": ends[1]})


def node_table(labels):
    """One noisy feature of the community, so that only neighbours make it clear."""
    ids = np.arange(400)
    noise = np.random.default_rng(1).normal(size=400)
    return pd.DataFrame({"id": ids, "signal": ids % 4 + noise, "label": labels(ids % 4)})
