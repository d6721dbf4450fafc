"""Answers questions about a trained run, one request at a time, while its dataset grows.

A `Predictor` turns each request into a `Question`, and its `scheduler` gives those that wait to one
thread, in batches and by cost. There `nodes` or `pairs` answers them, the first from the hidden
rows that `kept` holds. `http` and `protocol` put routes in front, and load only with `khop serve`.
"""

from khop._serving.predictor import Predictor
