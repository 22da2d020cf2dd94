"""Concepts in the callback, an audit and the command."""

from pathlib import Path

from pytorch_lightning.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader
from torchvision.utils import save_image
from training import Changes, monitor, trainer

import rex_captum
from rex_captum import Concepts
from rex_captum.cli import main

from .things import NAMES, by_colour, colours_of, labelled, squares

NET = (
    f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})\n"
    + """
import torch
from concepts.things import by_colour

class Net(torch.nn.Module):
    forward = staticmethod(by_colour)
"""
)


def test_the_callback_groups_its_sample():
    callback = monitor(24, class_names=NAMES, scan_images=0, dirpath="sets")
    fit = trainer(callback, logger=TensorBoardLogger("logs"))
    fit.validate(Changes(by_colour), DataLoader(labelled(), 16), verbose=False)
    assert [colours_of(each, squares()[2]) for each in callback.concepts] == [{0}, {1}, {2}]
    events = EventAccumulator(fit.logger.log_dir).Reload()
    assert [each.value for each in events.Scalars("rex/concepts")] == [1.5]
    assert {"rex/concepts/1_red_or_green", "rex/concepts/2_blue"} < set(events.Tags()["images"])
    assert str(Concepts.load(*Path("sets").glob("*/concepts.npz"))) == str(callback.concepts)


def test_a_sample_that_is_too_small_logs_no_figure():
    fit = trainer(monitor(4, scan_images=0))
    fit.validate(Changes(by_colour), DataLoader(labelled(), 16), verbose=False)
    assert "rex/count" in fit.callback_metrics
    assert "rex/concepts" not in fit.callback_metrics


def test_an_audit_saves_them_and_replaces_them():
    rex_captum.audit(by_colour, labelled(), class_names=NAMES, out="out")
    saved = Concepts.load("out/concepts.npz")
    assert [colours_of(each, squares()[2]) for each in saved] == [{0}, {1}, {2}]
    rex_captum.audit(by_colour, labelled(), out="out", num_images=2, overwrite=True)
    assert not Path("out/concepts.npz").exists()


def test_the_command_keeps_them_up_to_date(capsys):
    Path("net.py").write_text(NET)
    Path("photos").mkdir()
    words = "explain photos --model net.py:Net --size 48 --mean 0 0 0 --std 1 --out out".split()
    blue = squares(18)[0][::3]
    for count in (5, 6):
        for number in range(count):
            save_image(blue[number], f"photos/{number}.png")
        assert main(words) == 0
        assert f"alone gives it in {count} of {count} images" in capsys.readouterr().out
        (concept,) = Concepts.load("out/concepts.npz")
        assert {x.name for x in concept.provenance} == {f"photos/{x}.png" for x in range(count)}
