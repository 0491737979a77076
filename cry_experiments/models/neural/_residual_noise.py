"""Noise that varies as the rows of one class do.

Acoustic features move together from one voice or room to the next. Independent noise averages out over thousands of
them, but this noise doesn't, so a network learns to discount such shifts.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cry_experiments.data.rows import Rows


def with_residual_noise(inputs: Callable[[Tensor], Tensor], rows: Rows, deviation: float) -> Callable[[Tensor], Tensor]:
    """Give `inputs` that add to each row a random multiple of another row's difference from its class's mean."""
    classes, positions = np.unique(rows.labels, return_inverse=True)
    means = torch.from_numpy(np.stack([rows.features[rows.labels == label].mean(axis=0) for label in classes]))
    mean_of_row = torch.from_numpy(positions)

    def noisy(batch: Tensor) -> Tensor:
        others = torch.randint(len(rows), batch.shape)
        residuals = inputs(others.to(batch.device)) - means[mean_of_row[others]].to(batch.device)
        return inputs(batch) + deviation * torch.randn_like(residuals[:, :1]) * residuals

    return noisy
