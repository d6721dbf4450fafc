"""Training and prediction: `khop.fit`, `khop.predict`, and what the command line shares with them.

A task says what is learned and how it is scored, `models` what learns it, `loop` runs the epochs,
and `checkpoint` and `report` write the run's folder. `fitting` and `prediction` join them.

The command line calls `train` with `Settings` and a `Watcher`, and `predict`. It lists `MODELS`,
estimates `step_bytes`, and balances partitions by `split_nodes`. DuckDB and matplotlib load only
when they are used.
"""

from khop._training.fitting import fit, train
from khop._training.loop import Watcher
from khop._training.memory import step_bytes
from khop._training.models import MODELS
from khop._training.nodes import split_nodes
from khop._training.prediction import predict
from khop._training.settings import Settings
from khop._training.together import Epoch
