"""The kinds of shortcut, one to a file."""

from ...storage import UnknownContent
from ..sources import CUES
from .background import BackgroundCue
from .colour import Colour
from .cue import Corners, Cue, Exhibit, Spot, Untestable, Words
from .custom import Custom
from .detail import Detail
from .frame import Frame, Vignette
from .lettering import Lettering
from .mark import Mark
from .patch import Patch
from .place import Place
from .tone import Tone

__all__ = ["Corners", "Cue", "Custom", "Exhibit", "Spot", "Untestable", "Words", "cue_class"]

# The more a kind says of a cue, the earlier it stands.
CUES.extend([Frame, Vignette, Patch, Mark, Lettering, Place, Colour, Tone, Detail, BackgroundCue])


def cue_class(name: str) -> type[Cue]:
    if kind := next((each for each in (*CUES, Custom) if each.__name__ == name), None):
        return kind
    raise UnknownContent(
        f"a cue of the type {name!r}, which is unknown here. "
        "Add it to rex_captum.shortcuts.CUES, or upgrade to a newer rex-captum."
    )
