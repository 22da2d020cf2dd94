import random

import matplotlib.pyplot as plt
import pytest
import torch
from models import set_of, square
from torchmetrics import MetricCollection

from rex_captum import metrics

SETS = [set_of(square(0, 0), square(56, 56)), set_of(square(0, 0, side=16)), set_of()]
EXPECTED = {
    metrics.ExplanationCount: 1,
    metrics.MultiShare: 1 / 3,
    metrics.UnexplainedShare: 1 / 3,
    metrics.ExplanationArea: (1 + 1 + 4) / 64 / 3,
    metrics.ExplanationDiversity: (28 / 32 + 0) / 2,
    metrics.ModelPasses: 100,
    metrics.Hotspot: (1 / 2 + 1 / 4) / 2,
}


@pytest.mark.parametrize(("kind", "value"), EXPECTED.items())
def test_each_metric_alone(kind, value):
    metric = kind()
    metric.update([])
    assert metric.compute() == 0
    for each in SETS:
        metric.update([each])
    assert metric.compute() == pytest.approx(value)
    figure, axes = metric.plot()
    assert axes.lines[0].get_ydata()[0] == pytest.approx(value)
    plt.close(figure)
    metric.reset()
    assert metric(SETS) == pytest.approx(value)


def test_a_collection_keeps_them_apart():
    collection = MetricCollection([kind() for kind in EXPECTED])
    collection.update([])  # all states are equal now, which is when it merges
    collection.update(SETS)
    expected = {kind.__name__: value for kind, value in EXPECTED.items()}
    assert collection.compute() == pytest.approx(expected)


@pytest.mark.parametrize("size", [(28, 28), (5, 50), (64, 64)])
def test_an_even_mask_has_no_hotspot_at_any_size(size):
    whole = set_of(square(0, 0, side=99), size=size)
    assert metrics.Hotspot()([whole]) == pytest.approx(1 / 64)


@pytest.mark.parametrize(("classes", "images"), [(32, 1), (16, 2), (10, 3), (6, 5), (2, 16)])
def test_chance_is_no_class_hotspot(classes, images):
    rng, values = random.Random(0), []
    for _ in range(20):
        sets = [
            set_of(square(8 * rng.randrange(8), 8 * rng.randrange(8)), target=target)
            for target in list(range(classes)) * images
        ]
        values.append(metrics.WorstClassHotspot(classes)(sets))
    assert sum(values) / 20 < 0.1
    planted = [set_of(square(8, 8), target=classes)] * 3
    assert metrics.WorstClassHotspot(classes + 1)(sets + planted) == pytest.approx(1)


@pytest.mark.parametrize("kind", EXPECTED)
def test_half_precision_around_a_metric_changes_nothing(kind):
    module = torch.nn.ModuleList([kind()]).to(torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        for _ in range(300):
            module[0].update(SETS)
    assert module[0].compute() == pytest.approx(EXPECTED[kind], rel=1e-4)
