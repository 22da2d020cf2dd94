"""Backgrounds, and where subjects come from."""

from concurrent.futures import Future

import huggingface_hub
import pytest
import torch
from matplotlib.cbook import get_sample_data
from models import noise
from PIL import Image
from torch.nn.functional import avg_pool2d
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms.functional import to_tensor
from torchvision.tv_tensors import BoundingBoxes, wrap
from training import Net, loader, monitor, trainer

from rex_captum import Findings, find_shortcuts
from rex_captum.concepts import Looks, dino
from rex_captum.shortcuts import checked_subjects
from rex_captum.shortcuts.segmenting import subject_masks

pytestmark = pytest.mark.usefixtures("without_things")

BOX, CUED = (20, 20, 44, 44), list(range(1, 60, 2))
BOXES = torch.tensor([BOX] * 60)
MASKS = torch.zeros(60, 32, 32).index_fill(1, torch.arange(10, 22), 1)
MASKS = MASKS * MASKS.mT


def data():
    """The subject's brightness tells the class. Class 1 also lies on streaks that run down."""
    labels, grain = torch.arange(60) % 2, noise(60, 64, 64)
    streaks = [avg_pool2d(grain, side, 1, [x // 2 for x in side]) for side in ((1, 9), (9, 1))]
    images = 0.5 + 0.3 * torch.where(labels.bool()[:, None, None, None], *streaks[::-1])
    images[..., 20:44, 20:44] = 0.5 + 0.1 * grain[..., 20:44, 20:44]
    images[:, :, 28:36, 28:36] += (0.06 * labels - 0.03)[:, None, None, None]
    return TensorDataset(images, labels)


def by_subject(images):
    return 300 * (images[:, :, 28:36, 28:36].mean((1, 2, 3))[:, None] - 0.5) * torch.tensor([-1, 1])


def by_background(images):
    across, down = (images[..., :16, :].diff(dim=axis).abs().mean((1, 2, 3)) for axis in (3, 2))
    return 500 * torch.stack([down, across], 1)


def background_checks(findings):
    return [each for each in findings.checks if each.kind == "background"]


@pytest.mark.parametrize(
    "subjects", [BOXES, BOXES.tolist(), MASKS, lambda x: BOXES[: len(x)].numpy()]
)
def test_a_background_is_found_from_masks_boxes_or_a_function(subjects):
    find_shortcuts(by_background, data(), subjects=subjects).save("found.npz")
    found = Findings.load("found.npz")
    assert {(x.verdict, x.flips, x.control) for x in background_checks(found)} == {
        ("confirmed", 1, 0)
    }
    (each,) = [each for each in found if each.kind == "background"]  # the other is its mirror
    assert {row % 2 for row in each.carriers} == {each.target}
    assert len(each.carriers) > 24
    assert "What counts in the background" in [strip.title for strip in each.strips()]
    assert each.test(by_subject, data(), subjects=subjects).verdict == "cleared"
    untested = each.test(by_subject, data(), subjects=False)
    assert (untested.verdict, untested.flips) == ("untested", None)
    assert "switched off" in untested.reason


def test_a_background_that_the_model_ignores_is_cleared():
    found = find_shortcuts(by_subject, data(), subjects=BOXES)
    assert [each.verdict for each in background_checks(found)] == ["cleared"] * 2


@pytest.mark.parametrize(
    ("subjects", "message"),
    [
        (BOXES[:59], "59 masks or boxes, and the data has 60"),
        (torch.ones(60, 5), r"boxes \(N, 4\)"),
        ("masks/", r"masks \(N, H, W\)"),
        (lambda _: BOXES[:1], "gave 1 masks or boxes"),
    ],
)
def test_bad_subjects(subjects, message):
    with pytest.raises((TypeError, ValueError), match=message):
        find_shortcuts(by_subject, data(), subjects=subjects)


class Leans(Net):
    def forward(self, images):
        return by_background(images)


def test_the_callback_finds_each_subject_once_and_follows_a_shuffle():
    asked = []
    once = monitor(subjects=lambda x: asked.extend(x) or BOXES[: len(x)])
    by_row = monitor(subjects=MASKS, prefix="rows")
    trainer(once, by_row).fit(Leans(), loader(5), DataLoader(data(), 16, shuffle=True))
    assert len(asked) == 60
    for callback in (once, by_row):
        (found,) = [each for each in callback.shortcuts if each.kind == "background"]
        assert "What counts in the background" in [each.title for each in found.exhibits]


def test_a_fit_does_not_wait_for_the_download(monkeypatch, caplog):
    monkeypatch.setattr(dino, "download", Future)
    callback = monitor()
    trainer(callback).fit(Leans(), loader(5), DataLoader(data(), 16))
    assert {each.verdict for each in background_checks(callback.shortcuts)} == {"untested"}
    assert caplog.text.count("still being fetched") == 1


def test_offline_nothing_is_fetched(monkeypatch, caplog):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", "empty")
    monkeypatch.setattr(dino, "download", dino._fetching.__wrapped__)
    assert "HF_HUB_OFFLINE is set" in str(find_shortcuts(by_subject, data()))
    assert "fetching" not in caplog.text


def test_dino_finds_a_subject_and_leaves_the_random_state():
    if error := dino.download().exception():
        pytest.skip(f"needs DINOv2: {error}")
    portrait = Image.open(get_sample_data("grace_hopper.jpg")).crop((160, 30, 370, 330))
    ground = 0.5 + 0.2 * avg_pool2d(noise(1, 128, 128), 3, 1, 1)
    ground[..., 24:104, 36:92] = to_tensor(portrait.resize((56, 80)))
    before = torch.get_rng_state()
    (mask,) = subject_masks(ground, Looks())
    assert mask[34:94, 46:82].float().mean() > 0.9
    assert mask.float().mean() < 0.4
    assert torch.equal(torch.get_rng_state(), before)


def test_boxes_in_shares_of_a_side_are_refused():
    with pytest.raises(ValueError, match="shares of a side"):
        find_shortcuts(by_subject, data(), subjects=BOXES / 64)


def test_torchvisions_boxes_are_read_in_their_own_format():
    boxes = BoundingBoxes([[32, 32, 24, 24]] * 60, format="CXCYWH", canvas_size=(64, 64))
    images = data().tensors[0][:1]
    for given in (boxes, lambda batch: wrap(boxes[: len(batch)], like=boxes)):
        (mask,) = checked_subjects(given).masks(images, images, [0])
        assert (mask.sum(), mask[20:44, 20:44].all()) == (24 * 24, True)
