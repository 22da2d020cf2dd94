"""Pictures of explanation sets. `rex_captum.plotting` lays them out as figures."""

from .captions import short_names, without_folders
from .outlines import loops_of
from .panels import PALETTE, Panels, heat_picture, panels_of

__all__ = [
    "PALETTE", "Panels", "heat_picture", "loops_of", "panels_of", "short_names", "without_folders",
]  # fmt: skip
