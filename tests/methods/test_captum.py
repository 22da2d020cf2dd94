"""REX among the real Captum methods, wrappers and metrics."""

from collections import namedtuple

import matplotlib.pyplot as plt
import pytest
import torch
from captum.attr import (
    IntegratedGradients,
    NoiseTunnel,
    Occlusion,
    PerturbationAttribution,
    visualization,
)
from captum.metrics import infidelity, sensitivity_max
from models import Planted, assert_same_sets, assert_sufficient, held, noise, random_cnn, square
from transformers import ResNetConfig, ResNetForImageClassification

from rex_captum import REX, RemovalAttribution, REXConfig
from rex_captum.methods import PRESETS

QUICK = REXConfig(iterations=2)


@pytest.fixture(params=["rex", *PRESETS])
def make(request):
    """Every method is held to the same contract."""
    if request.param == "rex":
        return lambda model: REX(model, QUICK)
    return lambda model: RemovalAttribution.preset(request.param, model)


def test_identity(make):
    method = make(random_cnn())
    assert isinstance(method, PerturbationAttribution)
    assert not method.multiplies_by_inputs
    assert not method.has_convergence_delta()
    assert REX.get_name() == "REX"


def test_in_a_loop_beside_other_methods(make):
    cnn, images = random_cnn(), noise(3, 16, 16)

    def model(x, scale):
        return cnn(x) * scale

    shared = {
        "baselines": images.mean(0, keepdim=True),
        "target": torch.tensor([0, 4, 9]),
        "additional_forward_args": torch.tensor([[1.0], [2.0], [3.0]]),
    }
    for method, own in [
        (IntegratedGradients(model), {}),
        (Occlusion(model), {"sliding_window_shapes": (3, 8, 8), "strides": 4}),
        (make(model), {}),
    ]:
        heat = method.attribute(images, **shared, **own)
        assert heat.shape == images.shape
        assert heat.is_contiguous()
        assert heat.flatten(1).any(1).all()


@pytest.mark.parametrize("as_tuple", [False, True])
def test_in_wrappers_and_metrics(make, as_tuple):
    model, images = random_cnn(), noise(2, 16, 16)
    method, inputs, target = make(model), (images,) if as_tuple else images, [1, 2]
    heat = method.attribute(inputs, target=target)
    smooth = NoiseTunnel(method).attribute(
        inputs, nt_samples=3, stdevs=0.1, target=target, baselines=torch.zeros_like(images)
    )
    for result in (heat, smooth):
        assert isinstance(result, tuple) == as_tuple
        assert (result[0] if as_tuple else result).shape == images.shape

    def perturb(x):
        change = 0.01 * torch.randn_like(x)
        return change, x - change

    for score in (
        infidelity(model, perturb, inputs, heat, target=target),
        sensitivity_max(method.attribute, inputs, target=target, n_perturb_samples=2),
    ):
        assert score.shape == (2,)
        assert score.isfinite().all()


@pytest.mark.parametrize("target", range(4))
def test_captum_can_draw_the_map_of_any_class(target):
    images = noise(1)
    heat = REX(random_cnn(classes=4)).attribute(images, target=target)
    assert 0 <= heat.min() < heat.max() == 1
    figure, axes = visualization.visualize_image_attr(
        heat[0].permute(1, 2, 0).numpy(), use_pyplot=False
    )
    assert axes.images
    plt.close(figure)


def test_forms_of_target(make):
    method, images = make(random_cnn()), noise(2, 16, 16)
    expected = method.attribute(images, target=9)
    for target in (-1, [9, 9], (9,), [(9,), (-1,)], torch.tensor(9), torch.tensor([9, -1])):
        assert torch.equal(method.attribute(images, target=target), expected)


def test_forms_of_baselines(make):
    method, images = make(random_cnn()), noise(2, 16, 16)
    expected = method.attribute(images, 0.5, [0, 1])
    half = torch.full_like(images, 0.5)
    for baselines in (half, half[:1], (half,), (0.5,), half[0, :, :1, :1], half.double()):
        assert torch.equal(method.attribute(images, baselines, [0, 1]), expected)
    assert not torch.equal(method.attribute(images, None, [0, 1]), expected)


def test_each_mask_gets_its_own_images_baseline_and_arguments():
    cnn, images = random_cnn().double(), noise(3).double()
    baselines, shifts = noise(3, seed=1).double() / 9, noise(3, 10, channels=1)[:, 0]
    rex = REX(lambda x, shift, scale: (cnn(x) + shift) * scale, REXConfig(batch_size=5))
    alone = [rex.explain(images[[i]], baselines[[i]], None, (shifts[[i]], 2))[0] for i in range(3)]
    assert_same_sets(rex.explain(images, baselines, None, (shifts, 2)), alone)
    assert torch.equal(alone[2].fill[0], baselines[2])


def test_perturbations_per_eval_bounds_a_call(make):
    model, batches = random_cnn(), []
    model.register_forward_pre_hook(lambda _, args: batches.append(len(args[0])))
    make(model).attribute(noise(3, 16, 16), None, 1, perturbations_per_eval=2)
    assert max(batches) == 6


def test_no_method_leaves_a_trace(make):
    model, images = random_cnn().train(), noise(2, 16, 16)
    before = torch.get_rng_state()
    with torch.inference_mode():
        heat = make(model).attribute(images.clone(), feature_mask=torch.arange(16) // 4 * 3)
    assert torch.equal(torch.get_rng_state(), before)
    assert model.training
    assert model[1].num_batches_tracked == 0
    assert all(weight.grad is None for weight in model.parameters())
    assert torch.equal(heat, heat[..., :1, ::4].repeat_interleave(4, 3).expand_as(heat))


def test_segments_are_kept_or_removed_whole():
    model, images = random_cnn(), noise(2)
    stripes = (torch.arange(32)[:, None] + torch.arange(32)) // 7 * 5  # ids with gaps
    segments = torch.stack([stripes, stripes.flip(0)])[:, None]
    sets = REX(model).explain(images, feature_mask=segments)
    heat = REX(model).attribute(images, feature_mask=segments)
    assert_sufficient(model, images, sets)
    for ids, each, values in zip(segments[:, 0], sets, heat[:, 0], strict=True):
        for segment in ids.unique():
            for picture in (*each.masks, values):
                assert len(picture[ids == segment].unique()) == 1


def test_segments_around_one_centre_stay_apart():
    model, segments = Planted([square(12, 12)]), torch.zeros(32, 32, dtype=torch.long)
    segments[6:26, 6:26], segments[12:20, 12:20] = 1, 2
    (found,) = REX(model).explain(model.image(32, 32), feature_mask=segments)
    assert torch.equal(found.masks, model.patches(32, 32))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logits: logits.softmax(1),
        lambda logits: logits.log_softmax(1),
        lambda logits: (logits, "features"),
        lambda logits: namedtuple("Output", "loss logits")(None, logits),
        lambda logits: {"logits": logits},
        lambda logits: logits[..., None, None],
        lambda logits: logits.squeeze(),
        lambda logits: logits.numpy(),
    ],
)
def test_forms_of_output(wrap):
    model, images = random_cnn().double(), noise(2).double()
    config = REXConfig(batch_size=3)
    assert_same_sets(
        REX(lambda x: wrap(model(x)), config).explain(images), REX(model).explain(images)
    )


def test_a_hugging_face_model():
    torch.manual_seed(0)
    config = ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=5)
    model, images = ResNetForImageClassification(config).eval(), noise(2)
    assert_same_sets(REX(model).explain(images), REX(lambda x: model(x).logits).explain(images))


@pytest.mark.parametrize("target", [None, 0])
def test_a_single_output_explains_the_predicted_side(target):
    def logit(x):
        return 6 * (x[..., :4, :4].mean((1, 2, 3)) - x[..., -4:, -4:].mean((1, 2, 3)))

    images = torch.zeros(2, 1, 32, 32)
    images[0, :, :4, :4] = images[1, :, -4:, -4:] = 1
    sets = REX(logit).explain(images, target=target)
    assert [each.target for each in sets] == [1, 0]
    assert [held(each.masks, images[:, 0] > 0) for each in sets] == [[[0]], [[1]]]
    assert sets[1].confidences[0] > 0.99

    with pytest.raises(ValueError, match=r"REXConfig\(output='probabilities'\)"):
        REX(lambda x: logit(x).sigmoid()).explain(images)
    told = REX(lambda x: logit(x).sigmoid()[:, None], REXConfig(output="probabilities"))
    assert_same_sets(told.explain(images, target=target), sets)


def test_progress_shows_only_when_asked(make, capsys):
    make(random_cnn()).attribute(noise(2, 16, 16), target=0)
    assert capsys.readouterr().err == ""
    make(random_cnn()).attribute(noise(2, 16, 16), target=0, show_progress=True)
    assert "%|" in capsys.readouterr().err
