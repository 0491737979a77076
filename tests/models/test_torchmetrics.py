"""The lazy import of torchmetrics leans on that library's layout. This fails if the layout changes."""

import subprocess
import sys

SCRIPT = """
import sys
from cry_experiments.models.neural._network import import_torchmetrics_lazily

import_torchmetrics_lazily()
import pytorch_lightning

assert not {"torchmetrics.classification", "transformers", "scipy.signal"} & set(sys.modules)
"""


def test_lightning_imports_only_the_base_classes_of_torchmetrics():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
