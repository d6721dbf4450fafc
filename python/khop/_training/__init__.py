"""Training and prediction for the command line.

A task says what is learned and how it is scored, `models` what learns it, `loop` runs the epochs,
and `checkpoint` and `report` write the run's folder. `fit` and `predict` join them.
"""
