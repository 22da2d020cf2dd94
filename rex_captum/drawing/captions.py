"""The words on pictures and pages. Those are shared, so names lose their owner's folders."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from ..search.rule import Status

if TYPE_CHECKING:
    from ..results import ExplanationSet

ClassNames: TypeAlias = Sequence[str] | Mapping[int, str]
_OUTSIDE = r"(?:[A-Za-z]:|~|\.\.)?[/\\]"  # how a path starts that leaves the working folder


def short_names(names: Iterable[str], least: int = 1) -> dict[str, str]:
    """Such a path keeps only as many parts as tell it from the others, or `least`."""
    short = {name: name for name in names}
    parts = {name: re.split(r"[/\\]+", name) for name in short if re.match(_OUTSIDE, name)}
    for depth in range(least, max([least, *map(len, parts.values())]) + 1):
        short |= {name: "/".join(each[-depth:]) for name, each in parts.items()}
        counts = Counter(short.values())
        parts = {name: each for name, each in parts.items() if counts[short[name]] > 1}
    return short


def without_folders(text: str) -> str:
    """For a message that may hold such paths."""
    return re.sub(rf"(?<![^\s'\"(:]){_OUTSIDE}(?:[^/\\'\"\n]*[/\\])*", "", text)


def title_of(each: "ExplanationSet", class_names: ClassNames | None = None) -> str:
    def name_of(index: int) -> str | None:
        try:
            return None if class_names is None else str(class_names[index])
        except LookupError:
            raise ValueError(
                f"class_names has no name for class {index}. Give one for each."
            ) from None

    name = each.target_name if class_names is None else each.goal.named(name_of)
    title = f"{name}, {each.goal.worded(each.confidence)}"
    if each.true_target is None:
        return title
    truth = name_of(each.true_target) or each.true_name
    if each.is_mistake:
        return f"{title}, but is {truth}"
    return f"{title}, right" if each.is_prediction else f"{title}, is {truth}"


def count_of(each: "ExplanationSet") -> str:
    if len(each) and not each.is_explained:
        return "none but the whole"
    if each.status is Status.EXPLAINED:
        faded = ",\non a pattern (faded)" * ("pattern" in each.origin)
        return f"{len(each)} explanation{'' if len(each) == 1 else 's'}{faded}"
    return f"{len(each) or 'none'}: {each.status.replace('_', ' ').removeprefix('explained ')}"


def captions_of(each: "ExplanationSet") -> list[str]:
    """One for each explanation."""
    pairs = zip(each.confidences.tolist(), each.areas.tolist(), strict=True)
    captions = [
        f"gives {each.goal.worded(score)}, area {area:.{int(area < 0.0995)}%}"
        for score, area in pairs
    ]
    if each.outside is None:
        return captions
    return [f"{x}\n{share:.0%} outside" for x, share in zip(captions, each.outside, strict=True)]
