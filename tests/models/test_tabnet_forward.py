"""The fast forward pass against pytorch-tabnet's own, in float64."""

import numpy as np
import pytest
import torch
from pytorch_tabnet.sparsemax import Entmax15, Sparsemax
from pytorch_tabnet.tab_network import TabNet

from cry_experiments.data.rows import Rows
from cry_experiments.models import load_model
from cry_experiments.models.neural import _tabnet_forward
from tests.rows import fitted

WIDTH = 900
SHAPE = {"n_shared": 2, "n_d": 6, "n_a": 5, "n_steps": 3, "gamma": 1.4, "virtual_batch_size": 16, "momentum": 0.1}


def stock_network(state, **settings):
    stock = TabNet(WIDTH, 3, group_attention_matrix=torch.eye(WIDTH, dtype=torch.float64), **settings).double()
    stock.tabnet.load_state_dict(state)
    return stock.tabnet


def close(found, expected, tolerance=1e-7):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance / 100)


@pytest.mark.parametrize("rows", [16, 47], ids=["one ghost batch", "uneven ghost batches"])
@pytest.mark.parametrize("layers", [{}, {"n_shared": 0, "n_independent": 1}], ids=["shared", "unshared"])
@pytest.mark.parametrize("mask_type", ["sparsemax", "entmax"])
@pytest.mark.parametrize(
    ("gains", "sparse"),
    [((6, 6, 6), [True] * 3), ((0.002,) * 3, [False] * 3), ((6, 0.01, 6), [True, False, True])],
    ids=["sparse", "flat", "mixed"],
)
def test_outputs_gradients_and_statistics_are_the_librarys(rows, layers, mask_type, gains, sparse, monkeypatch):
    torch.manual_seed(0)
    settings = SHAPE | layers | {"mask_type": mask_type}
    model = load_model("tabnet", settings | {"mask_gain": "learnt"})
    ours = model.build(WIDTH, 3).double()
    with torch.no_grad():
        for parameter in ours.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        for attention, gain in zip(ours.encoder.att_transformers, gains, strict=True):
            for parameter in attention.bn.parameters():
                parameter *= gain
    stock = stock_network(ours.state_dict(), **settings)
    masked_linear = _tabnet_forward._masked_linear
    taken = []

    def record_mask(mask, *rest):
        taken.append(mask)
        return masked_linear(mask, *rest)

    monkeypatch.setattr(_tabnet_forward, "_masked_linear", record_mask)

    for training in (True, True, False):
        features = 3 * torch.randn(rows, WIDTH, dtype=torch.float64) + 1
        logits, masks = _tabnet_forward.forward(ours.train(training), features)
        outputs = (logits, _tabnet_forward.negative_entropy(masks)), stock.train(training)(features)
        close(*outputs)
        for logits, entropy in outputs:
            (logits.square().mean() - entropy).backward()
        close(*({name: value.grad for name, value in network.named_parameters()} for network in (ours, stock)))
        close(ours.state_dict(), stock.state_dict())
    settled = {name: value.numpy() for name, value in stock.state_dict().items()}
    close(torch.tensor(model.logits(settled, features.numpy())), outputs[1][0].detach(), 1e-5)
    assert [mask.columns is not None for mask in taken[:3]] == sparse


@pytest.mark.parametrize("mask_gain", [0.002, "learnt"])
def test_trained_weights_load_into_the_stock_network_and_predict_the_same(mask_gain):
    features = np.random.default_rng(0).normal(size=(60, WIDTH)).astype(np.float32)
    model = load_model("tabnet", SHAPE | {"epochs": 20, "mask_gain": mask_gain})
    rows = Rows.of(features, np.array(list("abc") * 20), np.arange(60))
    weights = fitted(model, rows).weights
    stock = stock_network(model.restore(weights).state_dict(), **SHAPE).eval()
    expected, _ = stock(torch.tensor(features, dtype=torch.float64))
    np.testing.assert_allclose(model.logits(weights, features), expected.detach(), atol=1e-3)


@pytest.mark.parametrize("widths", [(300, 20), (8, 300)], ids=["narrowing", "widening"])
def test_the_quicker_linear_layer_gives_the_values_and_gradients_of_torchs(widths, monkeypatch):
    # Without AVX-512 too, so that a change in torch's private operator shows on any machine that has oneDNN.
    monkeypatch.setattr(_tabnet_forward, "_ONEDNN_IS_QUICKER", torch.backends.mkldnn.is_available())
    inputs, outputs = widths
    arguments = [torch.randn(shape, requires_grad=True) for shape in ((33, inputs), (outputs, inputs), (outputs,))]
    ours, stock = _tabnet_forward.linear(*arguments), torch.nn.functional.linear(*arguments)
    found, expected = ((values, *torch.autograd.grad(values.sin().sum(), arguments)) for values in (ours, stock))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("spread", [1e-4, 1e-2, 1, 100])
@pytest.mark.parametrize(("mask_type", "stock"), [("sparsemax", Sparsemax), ("entmax", Entmax15)])
def test_masks_are_the_librarys_in_float32_too(mask_type, stock, spread):
    scores = spread * torch.randn(40, WIDTH, generator=torch.Generator().manual_seed(0))
    expected = stock(dim=-1)(scores.double())
    mask = _tabnet_forward._SparseSoftmax.apply(scores, _tabnet_forward._POWERS[mask_type])
    errors = (mask - expected).abs().amax(dim=1) / expected.amax(dim=1)
    assert errors.max() < 1e-4
