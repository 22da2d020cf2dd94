"""Pictures of explanation sets. `rex_captum.plotting` lays them out as figures."""

from .captions import short_names, without_folders
from .outlines import loops_of
from .panels import PALETTE, Channels, Colours, Panels, checked_colours, heat_picture, panels_of

__all__ = [
    "PALETTE", "Channels", "Colours", "Panels", "checked_colours", "heat_picture", "loops_of",
    "panels_of", "short_names", "without_folders",
]  # fmt: skip
