"""Training and prediction: `khop.fit`, `khop.predict`, `khop.load`, and what the commands need.

`defaults` settles what the user left open. One of the `tasks` says what is learned and how it is
scored, one of the `models` learns it, `loop` runs the epochs, and `checkpoint` and `report` write
the run's folder. `fitting` joins them, and `predicting` uses the result.

The command line calls `train` with a `Request` and a `Watcher`, and `predict`. It lists the choices
of `Settings`, estimates `step_bytes`, and balances partitions by `split_nodes`. The server keeps an
`Opened` run, and calls the parts of `predicting`. DuckDB, matplotlib and the extras load only when
they are used.
"""

from khop._training.checkpoint import Checkpoint
from khop._training.fitting import Request, examples_asked, fit, train
from khop._training.goals import LabelGoal, RankingGoal, is_about_pairs
from khop._training.loop import Watcher
from khop._training.memory import step_bytes
from khop._training.objectives import Predictions
from khop._training.predicting import load, predict
from khop._training.predicting.edges import pair_predictions
from khop._training.predicting.links import LinkPredictor
from khop._training.predicting.nodes import Seeds, summaries, usual_times
from khop._training.predicting.opened import Opened, run_and_dataset
from khop._training.scores import spelled
from khop._training.settings import DECODERS, MODELS, Settings
from khop._training.tasks.splits import split_nodes
from khop._training.together import Epoch
