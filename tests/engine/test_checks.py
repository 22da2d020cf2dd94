"""The model is checked, not trusted."""

import pickle
from functools import partial

import pytest
import timm
import torch
import torchvision
from models import Planted, assert_same_sets, noise, random_cnn, square
from torch import nn

from rex_captum import REX, RemovalAttribution, REXConfig, removal

CNN, IMAGES = random_cnn().double(), noise(3).double()
EXPECTED = REX(CNN).explain(IMAGES)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Remembers(nn.Module):
    last = 0

    def forward(self, images):
        self.last = 0.9 * self.last + 0.1 * images.abs().mean()
        return CNN(images) * (1 + self.last)


def seldom_random(images):
    return CNN(images) * (torch.rand(len(images), 1) > 0.15)


def private_noise(images, generator=torch.Generator()):  # noqa: B008
    return CNN(images + 0.05 * torch.randn(images.shape, generator=generator))


def with_dropout():
    model = random_cnn().double()
    model[5].train()
    return model


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.jit.trace(with_dropout(), IMAGES, check_trace=False),
        lambda: torch.export.export(with_dropout(), (IMAGES,)).module(),
        Remembers,
        lambda: seldom_random,
        lambda: private_noise,
    ],
)
def test_different_answers_for_one_image_are_refused(make, batch_size):
    torch.manual_seed(0)
    with pytest.raises(ValueError, match=r"different answers.*\.eval\(\)"):
        REX(make(), REXConfig(batch_size=batch_size)).explain(IMAGES)


@pytest.mark.parametrize(
    "model",
    [
        nn.Sequential(nn.BatchNorm2d(3, track_running_stats=False).double(), CNN),
        lambda x: CNN(x / (x.abs().max() + 1)),
        lambda x: CNN(x - x.mean()) + CNN(x).mean(0),
        lambda x: CNN(x) + 9 * CNN(x).softmax(0),
    ],
)
def test_answers_that_depend_on_the_batch_are_refused_unless_images_come_alone(model):
    with pytest.raises(ValueError, match=r"rest of its batch.*batch_size=1"):
        REX(model).attribute(IMAGES)
    assert REX(model, REXConfig(batch_size=1, iterations=1)).attribute(IMAGES).any()


def test_always_on_dropout_is_told_to_look_for_training_true():
    with pytest.raises(ValueError, match=r"training=True.*training=self\.training"):
        REX(lambda x: nn.functional.dropout(CNN(x))).explain(IMAGES)


@pytest.mark.parametrize("size", [1, 2, 3, 5, 16])
@pytest.mark.parametrize("how", ["export", "assert"])
def test_a_fixed_batch_size_is_found_and_padded_to(how, size):
    def insists(images):
        assert len(images) == size, f"expected {size} rows"
        return CNN(images)

    example = (noise(size).double(),)
    model = torch.export.export(CNN, example).module() if how == "export" else insists
    assert_same_sets(REX(model).explain(IMAGES), EXPECTED)


@pytest.mark.parametrize("call", range(1, 5))
def test_a_passing_fault_is_not_taken_for_a_fixed_batch(call):
    calls = []

    def model(images):
        calls.append(1)
        if len(calls) == call:
            raise RuntimeError("a hiccup")
        return CNN(images)

    with pytest.raises(RuntimeError, match="a hiccup"):
        REX(model).explain(IMAGES)


@pytest.mark.parametrize(
    "model",
    [
        lambda x, shared: CNN(x) @ shared.T,
        lambda x, shared: CNN(x)[:, :3] + shared[:, 0],
    ],
)
def test_a_shared_argument_is_not_cut_into_rows(model):
    shared = noise(3, 10, channels=1)[:, 0].double()
    with pytest.raises(ValueError, match=r"functools\.partial"):
        REX(model).explain(IMAGES, additional_forward_args=shared)
    assert len(REX(partial(model, shared=shared)).explain(IMAGES)) == 3


def features_and_logits(images):
    features = CNN[:-1](images)
    return features, CNN[-1](features)


@pytest.mark.parametrize(
    "model",
    [
        features_and_logits,
        lambda x: (nn.functional.normalize((both := features_and_logits(x))[0]), both[1]),
        lambda x: [(means := x.mean((2, 3))), means.repeat(1, 2)],
        torch.jit.trace(lambda x: (x.flatten(1), x.mean((2, 3))), IMAGES),
    ],
)
def test_features_before_logits_are_refused(model):
    with pytest.raises(ValueError, match=r"looks like features.*model\(x\)\[1\]"):
        REX(model).explain(IMAGES)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: features_and_logits(x)[::-1],
        lambda x: ((logits := CNN(x)), logits.softmax(1), logits.amax(1, keepdim=True)),
        lambda x: (CNN(x), CNN(-x)[:, :4]),
        lambda x: (CNN(x).sum(), CNN(x)),  # as Hugging Face puts the loss first
    ],
)
def test_logits_with_company_are_read(model):
    assert_same_sets(REX(model).explain(IMAGES), EXPECTED)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_efficientnet", "test_vit"])
def test_a_backbone_is_refused_until_it_has_a_head(name):
    backbone, images = timm.create_model(name, num_classes=0), noise(1, 160, 160)
    for model in (backbone, backbone.forward, lambda x: 2 * backbone(x)):
        with pytest.raises(ValueError, match="no classifier"):
            REX(model).predict(images)
    whole = nn.Sequential(backbone, nn.Linear(backbone(images).shape[1], 3))
    assert REX(whole).predict(images).classes == 3


def test_a_torchvision_model_without_its_head_is_refused():
    model = torchvision.models.shufflenet_v2_x0_5()
    model.fc = nn.Identity()
    with pytest.raises(ValueError, match="no classifier"):
        REX(model).predict(noise(1))


@pytest.mark.parametrize(
    "squash",
    [
        torch.sigmoid,
        lambda logits: 1 / (1 + (-logits).exp()),
        lambda logits: torch.from_numpy(logits.sigmoid().numpy()).to(logits),
    ],
)
def test_sigmoids_are_not_read_as_logits(squash):
    with pytest.raises(ValueError, match="multilabel=True"):
        REX(lambda x: squash(CNN(x))).explain(IMAGES)
    told = REXConfig(multilabel=True)
    assert_same_sets(
        REX(lambda x: squash(CNN(x)), told).explain(IMAGES), REX(CNN, told).explain(IMAGES)
    )


@pytest.mark.parametrize("outputs", [1, 3])
def test_logits_that_happen_to_be_small_are_logits(outputs):
    def model(images):
        return CNN(images)[:, :outputs] / 100 + 0.5

    told = REX(model, REXConfig(output="logits"))
    assert_same_sets(REX(model).explain(IMAGES), told.explain(IMAGES))


def test_one_logit_takes_labels_as_targets():
    planted = Planted([square(4, 4)])
    images = torch.cat([planted.image(32, 32), noise(1) / 9]).repeat(2, 1, 1, 1)
    sets = REX(lambda x: planted(x).diff()).explain(images, target=torch.tensor([1, 0, 0, 1]))
    assert [each.target for each in sets] == [1, 0, 1, 1]
    assert [len(sets[0]), sets[3].status] == [1, "not_predicted"]


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((13, 16, 16), -1), ((40, 9, 9), 3), ((3, 8, 12, 12), 2), ((3, 4, 12, 12), 2), ((6, 90), 2)],
)
def test_channels_on_another_axis(shape, axis):
    planted = Planted([square(*[1] * (len(shape) - 1), side=3)])
    first = planted.image(*shape[1:], channels=shape[0])
    fill, segments = first.flip(-1) / 9, torch.arange(shape[-1]).expand_as(first[:, :1])
    moved = [each.movedim(1, axis) for each in (first, fill, segments)]

    def model(images):
        assert images.is_contiguous()
        return planted(images.movedim(axis, 1))

    with pytest.raises(ValueError, match=f"channel_axis={axis % first.ndim}"):
        REX(model).explain(moved[0])
    plain = REX(planted, REXConfig(channel_axis=1, iterations=1))
    rex = REX(model, REXConfig(channel_axis=axis, iterations=1))
    for ranking in (None, "occlusion", lambda images, _: images):
        sets = rex.explain(moved[0], moved[1], feature_mask=moved[2], ranking=ranking)
        assert_same_sets(sets, plain.explain(first, fill, feature_mask=segments, ranking=ranking))
    assert torch.equal(sets[0].image, first[0])
    assert rex.verify(moved[0], sets)[0].passed.tolist() == [True]
    assert torch.equal(rex.attribute(moved[0]), plain.attribute(first).movedim(1, axis))


@pytest.mark.parametrize("shape", [(13, 32, 32), (200, 9, 9), (12, 500), (1, 3, 9, 9), (3, 9, 3)])
def test_usual_shapes_are_not_doubted(shape):
    assert REX(lambda x: x.flatten(1)[:, :3]).predict(torch.randn(1, *shape)).classes == 3


class Annotated(torch.Tensor):
    """Like MONAI's MetaTensor, it cannot be indexed by a tensor."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        assert func not in (torch.Tensor.index_select, torch.Tensor.gather, torch.Tensor.numpy)
        return super().__torch_function__(func, types, args, kwargs)


def test_tensor_subclasses_go_in_and_plain_tensors_come_out():
    rex = REX(lambda x: CNN(x).as_subclass(Annotated))
    sets = rex.explain(IMAGES.as_subclass(Annotated), (0 * IMAGES).as_subclass(Annotated))
    assert_same_sets(sets, REX(CNN).explain(IMAGES, 0))
    assert {type(sets[0].image), type(sets[0].fill)} == {torch.Tensor}


def test_the_set_records_the_coarsest_precision():
    model, images = random_cnn(), noise(1)

    def hides_it(x):
        with torch.autocast("cpu", torch.bfloat16):
            return model(x).float()

    found = [REX(each).explain(images)[0].precision for each in (model, hides_it)]
    assert [*found, EXPECTED[0].precision] == ["float32", "bfloat16", "float64"]


def test_a_set_holds_only_its_own_data():
    arguments = {"baselines": noise(20, seed=1).double() / 9, "ranking": noise(20)}
    among_many = REX(CNN).explain(noise(20).double(), **arguments)[0]
    alone = REX(CNN).explain(noise(20)[:1].double(), **{k: v[:1] for k, v in arguments.items()})[0]
    assert len(pickle.dumps(among_many)) < 1.01 * len(pickle.dumps(alone))


@pytest.mark.parametrize("name", ["occlusion", "preddiff", "permutation"])
def test_a_preset_ranking_sees_only_the_removal_given(name):
    seen = set()

    def model(images):
        seen.update(images.unique().tolist())
        return random_cnn()(images)

    images = torch.stack([torch.full((3, 16, 16), 2.0), torch.full((3, 16, 16), 3.0)])
    images[..., 0] = 5
    REX(model, removal=lambda x, keep: x.where(keep, -1.0)).explain(images, ranking=name)
    assert seen == {-1, 2, 3, 5}


def test_padding_never_counts_as_passes():
    fixed = torch.export.export(CNN, (noise(7).double(),)).module()
    assert_same_sets(*[REX(m).explain(IMAGES, ranking="occlusion") for m in (fixed, CNN)])


@pytest.mark.parametrize(
    "settings",
    [
        {"max_explanations": 10**9, "floodlights": "independent", "max_passes": 50},
        {"split_shape": float("inf")},
        {"superpixel": 10**30},
        {"seed": 10**30},
        {"batch_size": 10**12},
    ],
)
def test_extreme_settings_end(settings):
    assert len(REX(CNN, REXConfig(**settings), removal="noise").explain(IMAGES)) == 3


def test_endless_settings_are_refused():
    with pytest.raises(ValueError, match="limit of 10,000"):
        REX(CNN, REXConfig(iterations=10**7, max_passes=50)).explain(IMAGES)
    with pytest.raises(ValueError, match="from 2 to 100,000"):
        type(RemovalAttribution.preset("rise", CNN).summary)(10**9)


@pytest.mark.parametrize(
    ("shape", "size"), [((37,), (5,)), ((9, 20), (5, 3)), ((5, 6, 7), (3,) * 3)]
)
def test_shrinking_needs_no_sizes_that_divide(shape, size, monkeypatch):
    images, interpolate = noise(2, *shape), nn.functional.interpolate
    torch.testing.assert_close(
        removal._shrink(images, size), interpolate(images, size, mode="area")
    )

    def as_on_mps(tensor, size, mode):
        assert mode != "area"
        return interpolate(tensor, size, mode=mode)

    monkeypatch.setattr("rex_captum.engine.tensors.interpolate", as_on_mps)
    for part in (removal.Blur(9), removal.Inpaint()):
        assert part(images, images[:, :1] > 0).isfinite().all()
