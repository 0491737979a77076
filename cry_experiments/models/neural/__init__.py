"""Neural networks.

`mlp`, `tabnet` and `cnn` subclass `Network`, in `_network.py`. That trains them with the loop in `_lightning.py`, which
knows only what `_training.py` describes. `patternnet` needs NumPy alone.
"""
