"""Why an image has the explanations that it has."""

from enum import Enum


class Status(str, Enum):
    """Why a set is as it is. Each member equals its lower-case name."""

    EXPLAINED = "explained"
    EXPLAINED_DESPITE_BLANK = "explained_despite_blank"  # masks add confidence to the blank's class
    NOT_PREDICTED = "not_predicted"  # the target is not what the model predicts
    BLANK_SUFFICES = "blank_suffices"  # nothing can be told from the blank image
    NOT_FOUND = "not_found"  # no region tried has the margin or the contrast asked for
    OUT_OF_PASSES = "out_of_passes"  # the set holds what was verified within max_passes

    def __str__(self) -> str:
        return self.value
