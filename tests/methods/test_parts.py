"""Removals, behaviors, summaries, rankings and searches, against known answers."""

import math
import random
import runpy
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from captum.attr import FeatureAblation, Occlusion, Saliency
from models import CHECKS, Planted, assert_same_sets, held, noise, random_cnn, scattered, square
from training import Net, failures, loader, monitor, trainer

from rex_captum import (
    REX,
    ExplanationSet,
    RemovalAttribution,
    REXConfig,
    behavior,
    removal,
    summaries,
)
from rex_captum.meaningful import MeaningfulPerturbation
from rex_captum.methods import PRESETS
from rex_captum.summaries import MEASURES, suspicion

WEIGHTS = noise(4, 16, 16, seed=9).flatten(1).double()
SEGMENTS = torch.arange(16)[:, None] // 4 * 4 + torch.arange(16) // 4


def linear(images):
    return images.flatten(1) @ WEIGHTS.T


def smooth(images):
    """Class 1 needs a bright patch, and has gradients."""
    evidence = images[..., 8:16, 20:28].mean((1, 2, 3))
    return torch.stack([torch.full_like(evidence, 5.0), 10 * evidence], 1)


def smooth_images():
    images = noise(4) / 10
    images[::2, :, 8:16, 20:28] = 1
    return images


def test_occlusion_equals_captums():
    images, arguments = noise(2, 16, 16).double(), {"baselines": 0.3, "target": [1, 3]}
    ours = RemovalAttribution.preset("occlusion", linear, REXConfig(superpixel=4))
    theirs = Occlusion(linear).attribute(images, (3, 4, 4), (3, 4, 4), **arguments)
    torch.testing.assert_close(ours.attribute(images, **arguments).float(), theirs.float())
    arguments["feature_mask"] = torch.arange(256).view(1, 1, 16, 16)
    theirs = FeatureAblation(linear).attribute(images, **arguments)
    torch.testing.assert_close(ours.attribute(images, **arguments).float(), theirs.float())


@pytest.mark.parametrize("name", ["shap", "lime"])
def test_a_linear_model_is_recovered(name):
    images = noise(1, 16, 16).double()
    terms = (images[0] * WEIGHTS[2].view(3, 16, 16)).sum(0)
    exact = torch.bincount(SEGMENTS.flatten(), terms.flatten())[SEGMENTS]
    heat = RemovalAttribution.preset(name, linear).attribute(
        images, target=2, feature_mask=SEGMENTS
    )
    torch.testing.assert_close(heat[0, 0], exact)


@pytest.mark.parametrize(("features", "tolerance"), [(1, 1e-5), (6, 1e-5), (11, 0.05)])
def test_shapley_meets_its_definition(features, tolerance):
    weights = np.random.default_rng(0).normal(size=features)

    def value(masks):
        return np.tanh(masks @ weights) + masks[..., :3].all(-1)

    exact, single = np.zeros(features), np.eye(features, dtype=bool)
    for size in range(features):
        share = 1 / (features * math.comb(features - 1, size))
        for others in combinations(range(features), size):
            mask = single[list(others)].any(0)
            exact += share * (value(mask | single) - value(mask))
    game = summaries.Game(value, features, None, np.random.default_rng(0))
    assert np.abs(summaries.Shapley(2000)(game) - exact).max() < tolerance


def test_spectrum_measures():
    masked, failed = np.array([[1, 1, 0, 1, 0, 0, 0]], bool).T, np.arange(7) < 3
    expected = [2 / 3, (2 / 3) / (2 / 3 + 1 / 4), 2 / (3 + 1 + 10000 / 2), 1]
    assert [suspicion(name, masked, failed)[0] for name in MEASURES] == pytest.approx(expected)


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_puts_a_planted_patch_first(name):
    images = smooth_images()
    method = RemovalAttribution.preset(name, smooth)
    heat = method.attribute(images, target=[1, 0, 1, 0])[0, 0]
    patch = Planted([square(8, 20)]).patches(32, 32)[0]
    assert heat[patch].min() > heat[~patch].max()
    (found,) = REX(smooth).explain(images[:2], ranking=name)[:1]
    assert found.masks.any(0)[~patch].sum() == 0 < len(found)


@pytest.mark.parametrize(
    ("summary", "rule", "patches"),
    [
        (summaries.SmallestKeeping(), any, 1),
        (summaries.SmallestKeeping(), all, 2),
        (summaries.SmallestChanging(), any, 2),
        (summaries.SmallestChanging(), all, 1),
        (summaries.IncludeOne(), any, 2),
        (summaries.RemoveOne(), all, 2),
    ],
)
def test_summaries_of_and_and_or(summary, rule, patches):
    model = Planted([square(4, 4, side=4), square(20, 24, side=4)], rule)
    heat = RemovalAttribution(model, None, behavior.Lead(), summary).attribute(model.image(32, 32))
    chosen = heat[0, :1] > 0
    assert chosen.sum() == 16 * patches
    assert len(held(chosen, model.patches(32, 32))[0]) == patches


def test_behaviors():
    logits, targets = torch.tensor([[1.0, 2.0, 5.0]]).log(), torch.tensor([1])
    expected = {
        behavior.Output: math.log(2),
        behavior.Probability: 1 / 4,
        behavior.LogOdds: math.log(1 / 3),
        behavior.Lead: math.log(2 / 5),
        behavior.Loss: math.log(1 / 4),
    }
    for kind, value in expected.items():
        assert kind()(logits, targets).item() == pytest.approx(value)


def test_dataset_loss_is_the_mean_of_the_losses():
    images, labels = noise(3, 16, 16).double(), [0, 1, 2]
    each, pooled = (
        RemovalAttribution(linear, None, kind(), summaries.RemoveOne()).attribute(
            images, None, labels
        )
        for kind in (behavior.Loss, behavior.DatasetLoss)
    )
    torch.testing.assert_close(pooled, each.mean(0).expand_as(each))


def speckle(images, keep):
    return torch.where(keep, images, torch.randn_like(images) / 4 + np.random.rand() / 9)


REMOVALS = [
    removal.Constant(0.2),
    removal.Blur(),
    removal.Noise(std=0.3),
    removal.Background(noise(5, seed=4) / 4),
    removal.Inpaint(),
    lambda images, keep: images.mul_(0.1),
    speckle,
]


@pytest.mark.parametrize("part", REMOVALS)
def test_masks_pass_under_their_removal_whatever_the_batch(part):
    model, images, before = random_cnn().double(), noise(3).double(), torch.get_rng_state()
    sets = REX(model, removal=part).explain(images)
    assert torch.equal(torch.get_rng_state(), before)
    assert_same_sets(
        sets[2:], REX(model, REXConfig(batch_size=3), removal=part).explain(images[2:])
    )
    assert any(map(len, sets))
    for each in sets:
        each.save("set")
        seen = model(ExplanationSet.load("set").masked_images()).softmax(1)
        assert (seen.argmax(1) == each.target).all()
        torch.testing.assert_close(seen[:, each.target].float(), each.confidences)


@pytest.mark.parametrize("spatial", [(40,), (9, 20), (6, 7, 8)])
def test_blur_and_inpainting_keep_a_flat_image_flat_and_inpainting_hides(spatial):
    keep, flat = noise(1, *spatial, channels=1) > 1, torch.full((1, 2, *spatial), 3.0)
    torch.testing.assert_close(removal.Blur()(flat, keep), flat)
    torch.testing.assert_close(removal.Inpaint()(torch.where(keep, flat, 99), keep), flat)
    assert removal.Blur()(noise(1, *spatial), keep & False).std() < 0.6


def test_plain_callables_as_all_three_parts():
    method = RemovalAttribution(
        linear,
        lambda images, keep: images * keep,
        lambda logits, targets: logits[:, 0],
        lambda game: game(torch.eye(game.features)),
    )
    images = noise(1, 16, 16).double()
    heat = method.attribute(images, feature_mask=SEGMENTS)
    assert heat[0, 0, 0, 0] == pytest.approx(linear(images * (SEGMENTS == 0))[0, 0])


def test_a_behavior_decides_what_passes():
    rex = REX(
        smooth,
        REXConfig(confidence_floor=0, baseline=0, max_overlap=1),
        behavior=lambda logits, _: logits[:, 1] > 2,
    )
    assert rex.explain(smooth_images()[:1])[0].masks[0].sum() == 16  # top-1 takes three cells


def parts(removal=None, behavior=behavior.Output(), summary=summaries.RemoveOne(), **config):  # noqa: B008
    return RemovalAttribution(smooth, removal, behavior, summary, REXConfig(**config))


@pytest.mark.parametrize(
    ("attempt", "reason"),
    [
        (lambda x: REX(smooth, removal="blur").explain(x, 0.5), "Give only one"),
        (lambda x: REX(smooth, removal=removal.Blur), "an instance"),
        (lambda x: REX(smooth, behavior=behavior.Loss()), "whether the label is kept"),
        (lambda x: REX(smooth).explain(x, ranking="gradcam"), "Choose from occlusion"),
        (lambda x: REX(smooth, search=lambda *_: []).explain(x), "generator"),
        (lambda x: parts(summary=summaries.Spectrum()), r"behavior\.Lead"),
        (lambda x: parts(removal.Permutation()).attribute(x[:1]), "at least two"),
        (lambda x: parts(removal.Background(x[..., :5])).attribute(x), "inputs' shape"),
        (lambda x: parts(lambda images, keep: keep).attribute(x), "shaped like"),
        (lambda x: parts(behavior=lambda logits, _: logits).attribute(x), "one value a row"),
        (lambda x: parts(summary=lambda game: [1]).attribute(x), "one for each"),
        (lambda x: parts(max_passes=20).attribute(x), "max_passes"),
        (
            lambda x: parts(None, behavior.DatasetLoss()).attribute(x, feature_mask=x[:, :1] > 0),
            "one mask for all",
        ),
        (lambda x: MeaningfulPerturbation(smooth, "inpaint"), "depends on the mask"),
        (lambda x: MeaningfulPerturbation(lambda x: smooth(x).detach()).attribute(x), "gradients"),
    ],
)
def test_what_cannot_work_is_refused(attempt, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        attempt(smooth_images())


def test_a_ranking_function_may_use_gradients_and_a_preset_is_counted():
    model, images, batches = random_cnn().train(), noise(2), []
    saliency = Saliency(model).attribute
    sets = REX(model).explain(images, ranking=lambda x, y: saliency(x.requires_grad_(), y))
    ready = saliency(images.clone().requires_grad_(), model.eval()(images).argmax(1))
    assert_same_sets(sets, REX(model).explain(images, ranking=ready))
    model.register_forward_pre_hook(lambda _, args: batches.append(len(args[0])))
    sets = REX(model).explain(images, 0, ranking="occlusion")
    assert sum(batches) - CHECKS == sum(each.passes for each in sets)


@pytest.mark.parametrize("max_passes", [None, 6])
def test_a_search_of_ones_own_is_checked(max_passes):
    def search(landscape, found):
        rows = np.eye(8, dtype=bool)[:, :, None].repeat(8, 2)
        for row in rows:
            verdicts = yield [row]
            assert verdicts.passed[0] == (verdicts.probability[0] > 0.5)
            found.append(row)  # whether it passed or not

    model = Planted([square(4, 4, side=4), square(28, 8, side=4)])
    rex = REX(model, REXConfig(max_passes=max_passes), search=search)
    (found,) = rex.explain(model.image(32, 32), ranking=torch.ones(32, 32))
    assert held(found.masks, model.patches(32, 32)) == ([[0]] if max_passes else [[0], [1]])


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_contrastive_covers_every_redundant_patch(count):
    for seed in range(4):
        model = Planted(scattered(count, 64, 8, random.Random(seed)))
        image = model.image(64, 64)
        (found,) = REX(model, REXConfig(contrastive=True)).explain(image)
        assert found.status == "explained"
        assert model(image * found.masks).argmax() == 1
        assert model(image * ~found.masks).argmax() == 0
        assert [bool((found.masks[0] & p).any()) for p in model.patches(64, 64)] == [True] * count
        assert len(found) == 1
        assert found.areas[0] < 0.06 * count


@pytest.mark.parametrize("activation", [lambda logits: logits, torch.sigmoid])
def test_multilabel_explains_one_label_at_a_time(activation):
    boxes = [square(4, 4), square(20, 16), square(4, 20)]

    def model(x):
        there = torch.stack([x[(..., *box)].amin((1, 2, 3)) for box in boxes], 1)
        return activation(there * torch.tensor([12.0, 8.0, 1.0]) - 4)

    patches, images = Planted(boxes).patches(32, 32), torch.ones(3, 1, 32, 32)
    sets = REX(model, REXConfig(multilabel=True)).explain(images, target=[0, 1, 2])
    assert torch.equal(torch.cat([each.masks for each in sets]), patches[:2])
    assert sets[1].confidences[0] == pytest.approx(1 / (1 + math.exp(-4)))
    assert sets[2].status == "not_predicted"


@pytest.mark.parametrize("rule", [any, all])
@pytest.mark.parametrize(
    ("spatial", "corners"),
    [((500,), [(40,), (200,), (420,)]), ((32, 32, 28), [(0, 4, 8), (20, 20, 20)])],
)
def test_signals_and_volumes(spatial, corners, rule):
    model = Planted([square(*corner) for corner in corners], rule)
    image, patches = model.image(*spatial, channels=2), model.patches(*spatial)
    (found,) = REX(model).explain(image)
    assert torch.equal(found.masks.any(0), patches.any(0))
    assert len(found) == (len(corners) if rule is any else 1)
    for method in (REX(model), RemovalAttribution.preset("sfl", model)):
        assert patches.any(0).flatten()[method.attribute(image)[0, 0].argmax()]
    found.plot().savefig("set.png")
    with pytest.raises(ValueError, match="Only an image"):
        found.plot(kind="landscape")


@pytest.mark.parametrize(
    "options",
    [
        {"removal": removal.Inpaint()},
        {"removal": "blur", "ranking": "meaningful-perturbation"},
        {"config": REXConfig(multilabel=True)},
    ],
)
def test_the_callback_takes_parts(options):
    callback = monitor(**options)
    for _ in range(2):
        trainer(callback).validate(Net(), loader())
    assert failures(callback) == [0, 0]
    assert callback.history[1]["retained"] == 1


@pytest.mark.parametrize("shape", [(3, 256), (3, 1, 256), (3, 4, 8, 8)])
def test_the_callback_takes_signals_and_volumes(shape):
    class Folds(Net):
        def forward(self, inputs):
            return self.network(inputs.view(-1, 3, 16, 16))

    callback = monitor()
    data = torch.utils.data.DataLoader([(x.view(shape), y) for x, y in loader().dataset], 5)
    trainer(callback).validate(Folds(), data)
    assert failures(callback) == [0]
    assert callback.explanations[0].image.shape == shape


def test_the_papers_baselines_run_on_the_public_seam():
    baselines = runpy.run_path(str(Path(__file__).parents[2] / "examples/benchmarks/baselines.py"))
    boxes = [square(0, 0), square(0, 48), square(32, 24)]
    model = Planted(boxes, lambda there: (there[0] and there[1]) or there[2])
    image, patches = model.image(56, 56), model.patches(56, 56)
    found = {
        name: REX(model, REXConfig(superpixel=8), search=baselines[name]).explain(
            image, ranking=(patches * torch.tensor([3, 2, 1]).view(3, 1, 1)).sum(0)
        )[0]
        for name in ("deepcover", "sag")
    }
    assert held(found["deepcover"].masks, patches) == [[0, 1]]
    assert held(found["sag"].masks, patches) == [[2], [0, 1]]


def test_a_ranking_function_gets_a_target_that_captum_takes():
    def logit(x):
        return smooth(x).diff()

    saliency = Saliency(logit).attribute
    (found,) = REX(logit).explain(
        smooth_images()[:1], ranking=lambda x, y: saliency(x.requires_grad_(), y)
    )
    assert (found.target, len(found)) == (1, 1)


def test_a_search_of_ones_own_is_not_held_to_the_reserve():
    def left(landscape, found):
        found.append(np.indices(landscape.shape)[1] < 4)
        assert (yield found).passed[0]

    def model(x):
        return torch.nn.functional.pad(x.mean((1, 2, 3))[:, None] * 4.2 - 2, (0, 199))

    assert len(REX(model, search=left).explain(torch.ones(1, 1, 32, 32))[0]) == 1
