"""The kinds of shortcut, one to a file."""

from ...storage import UnknownContent
from .colour import Colour
from .cue import Box, Cue, Exhibit, Spot, Untestable, Words
from .patch import Patch
from .place import Place
from .tone import Tone

__all__ = ["CUES", "Box", "Cue", "Exhibit", "Spot", "Untestable", "Words", "cue_class"]

# What an audit looks for. The more a kind says of a cue, the earlier it stands.
CUES: list[type[Cue]] = [Patch, Place, Colour, Tone]


def cue_class(name: str) -> type[Cue]:
    if kind := next((each for each in CUES if each.__name__ == name), None):
        return kind
    raise UnknownContent(
        f"a cue of the type {name!r}, which is unknown here. "
        "Add it to rex_captum.shortcuts.CUES, or upgrade to a newer rex-captum."
    )
