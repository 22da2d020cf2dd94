"""Pictures of explanation sets. `rex_captum.plotting` offers the figures to users."""

from .panels import Channels, Colours, checked_colours, heat_picture, panels_of

__all__ = ["Channels", "Colours", "checked_colours", "heat_picture", "panels_of"]
