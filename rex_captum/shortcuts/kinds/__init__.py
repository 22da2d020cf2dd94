"""The kinds of shortcut, one to a file."""

from ...storage import UnknownContent
from .background import BackgroundCue
from .colour import Colour
from .cue import CUES, Box, Cue, Exhibit, Spot, Untestable, Words
from .custom import Custom, checked_changes
from .detail import Detail
from .frame import Frame
from .lettering import Lettering
from .patch import Patch
from .place import Place
from .tone import Tone

__all__ = [
    "CUES",
    "Box",
    "Cue",
    "Custom",
    "Exhibit",
    "Spot",
    "Untestable",
    "Words",
    "checked_changes",
    "cue_class",
]

# The more a kind says of a cue, the earlier it stands.
CUES += [Frame, Patch, Lettering, Place, Colour, Tone, Detail, BackgroundCue]


def cue_class(name: str) -> type[Cue]:
    known: list[type[Cue]] = [*CUES, Custom]
    if kind := next((each for each in known if each.__name__ == name), None):
        return kind
    raise UnknownContent(
        f"a cue of the type {name!r}, which is unknown here. "
        "Add it to rex_captum.shortcuts.CUES, or upgrade to a newer rex-captum."
    )
