"""The kinds of shortcut, one to a file."""

from ...storage import UnknownContent
from ..sources import CUES
from .background import BackgroundCue
from .colour import Colour
from .cue import Corners, Cue, Exhibit, Spot, Untestable, Words
from .custom import Custom
from .detail import Detail
from .frame import Frame, Vignette
from .learnt import Learnt
from .patch import Patch
from .retired import RETIRED
from .stock_cues import Overlay, Process
from .texture import Grain
from .thing import Picked, Thing
from .tone import Tone

__all__ = [
    "USERS_OWN",
    "BackgroundCue",
    "Corners",
    "Cue",
    "Exhibit",
    "Grain",
    "Learnt",
    "Overlay",
    "Spot",
    "Untestable",
    "Words",
    "cue_class",
]

# The more a kind says of a cue, the earlier it stands.
CUES.extend(
    [Frame, Vignette, Patch, Overlay, Thing, Colour, Tone, Process, Detail, Grain, BackgroundCue]
)
USERS_OWN = Custom, Picked


def cue_class(name: str) -> type[Cue]:
    if kind := next(
        (each for each in (*CUES, *USERS_OWN, *RETIRED) if each.__name__ == name), None
    ):
        return kind
    raise UnknownContent(
        f"a cue of the type {name!r}, which is unknown here. "
        "Add it to rex_captum.shortcuts.CUES, or upgrade to a newer rex-captum."
    )
