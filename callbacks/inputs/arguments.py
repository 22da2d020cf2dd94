"""The arguments of one call of the model, taken apart by image and put together again."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rex_captum.loading.batches import ImageList, Images, copy_of


@dataclass(frozen=True)
class Arguments:
    """A call's arguments as a flat list of leaves.

    Attributes:
        shape: The call's `(args, kwargs)`, with each leaf's number in its place.
        image: The number of the leaf that holds the images.
        rows: The numbers of the other leaves that have a row for each image.
        names: What the called function names its positional arguments.
        as_list: The function takes its images as a list.
    """

    shape: Any
    leaves: list[Any]
    image: int
    rows: frozenset[int] = frozenset()
    names: tuple[str, ...] = ()
    as_list: bool = False

    @classmethod
    def of(cls, function: Any, args: Any, kwargs: Any, count: int) -> "Arguments | None":
        """A copy of a call on `count` images, or None if it has no tensor."""
        leaves: list[Any] = []

        def number(leaf: Any) -> int:
            is_rows = isinstance(leaf, Images) and _has_rows(leaf, count)
            leaves.append(copy_of(leaf) if is_rows else leaf)
            return len(leaves) - 1

        def listed(value: Any) -> Any:
            is_as_long = type(value) in (list, tuple) and len(value) == count
            return ImageList.or_same(value) if is_as_long else value

        args, kwargs = map(listed, args), {key: listed(each) for key, each in kwargs.items()}
        shape = [[_map(number, each, count) for each in args], _map(number, kwargs, count)]
        tensors = [at for at, leaf in enumerate(leaves) if isinstance(leaf, Images)]
        if not tensors:
            return None
        image = max(tensors, key=lambda at: (leaves[at].ndim, isinstance(leaves[at], Tensor)))
        rows = {place for place, leaf in enumerate(leaves) if _has_rows(leaf, count)}
        names = tuple(each.name for each in parameters_of(function) if _is_positional(each))
        as_list = isinstance(leaves[image], ImageList)
        for place in rows - {image}:
            leaves[place] = list(x) if isinstance(x := leaves[place], ImageList) else x
        return cls(shape, leaves, image, frozenset(rows - {image}), names, as_list)

    @classmethod
    def none(cls, images: Images) -> "Arguments":
        return cls([[0], {}], [images], 0, as_list=isinstance(images, ImageList))

    @property
    def images(self) -> Any:
        """A tensor. A whole batch's may be an `ImageList`."""
        return self.leaves[self.image]

    def on(self, images: Images) -> "Arguments":
        leaves = [images if at == self.image else leaf for at, leaf in enumerate(self.leaves)]
        return replace(self, leaves=leaves)

    def sharing(self, leaves: Collection[int]) -> "Arguments":
        """These leaves only happen to be as long as the batch."""
        return replace(self, rows=self.rows - set(leaves))

    def row(self, index: int) -> "Arguments":
        """One image's, which owns its data. The image itself waits on the CPU."""
        leaves = list(self.leaves)
        for place in self.rows:
            leaves[place] = copy.copy(_take(leaves[place], torch.tensor([index])))
        leaves[self.image] = self.images[index][None].to("cpu", copy=True)
        return replace(self, leaves=leaves)

    def joins(self, other: "Arguments") -> bool:
        """Whether the two can share a batch."""
        if (self.shape, self.image, self.rows) != (other.shape, other.image, other.rows):
            return False
        return all(
            _same_form(one, two) if place in self.rows | {self.image} else _equal(one, two)
            for place, (one, two) in enumerate(zip(self.leaves, other.leaves, strict=True))
        )

    @staticmethod
    def join(parts: Sequence["Arguments"]) -> "Arguments":
        leaves = list(parts[0].leaves)
        for place in parts[0].rows | {parts[0].image}:
            pieces = [each.leaves[place] for each in parts]
            is_tensor = isinstance(pieces[0], Tensor)
            leaves[place] = torch.cat(pieces) if is_tensor else [x for some in pieces for x in some]
        return replace(parts[0], leaves=leaves)

    def call(self, images: Images, rows: Tensor | None) -> tuple[list[Any], dict[str, Any]]:
        """`args` and `kwargs` for masked images, of which `rows` says whose each is."""
        return self._rebuild(self.shape, list(images) if self.as_list else images, rows)

    def others(self, rows: Tensor | None) -> tuple[dict[Any, Any], dict[str, Any]]:
        """The same without the images. The positional ones come by name, or else by number."""
        args, kwargs = self.shape
        named = {(*self.names, *range(len(args)))[at]: each for at, each in enumerate(args)}
        shape = [{k: v for k, v in some.items() if v != self.image} for some in (named, kwargs)]
        return self._rebuild(shape, None, rows)

    def _rebuild(self, shape: Any, images: Any, rows: Tensor | None) -> Any:
        def leaf(place: int) -> Any:
            if place == self.image:
                return images
            is_cut = rows is not None and place in self.rows
            return _take(self.leaves[place], rows) if is_cut else self.leaves[place]

        return tuple(_map(leaf, shape, count=None))


def batch_of_one(batch: Any, row: int, count: int) -> Any:
    """A copy of one image's part of a batch of `count`, in the batch's own form."""

    def cut(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and _has_rows(leaf, count):
            return leaf[row, None].detach().clone()
        return type(leaf)([copy.deepcopy(leaf[row])]) if _has_rows(leaf, count) else leaf

    def part(value: Any) -> Any:
        is_images = isinstance(ImageList.or_same(value), ImageList) and len(value) == count
        return type(value)([value[row].clone()]) if is_images else _map(cut, value, count)

    # The batch's own length may equal that of its parts.
    if type(batch) in (list, tuple):
        return type(batch)(map(part, batch))
    return {k: part(x) for k, x in batch.items()} if isinstance(batch, Mapping) else part(batch)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    function = function.forward if isinstance(function, torch.nn.Module) else function
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # scripted and built-in functions have no signature
        return []


def required(parameters: Sequence[inspect.Parameter]) -> list[str]:
    return [each.name for each in parameters if _is_positional(each) and each.default is each.empty]


def asked_for(
    parameters: Sequence[inspect.Parameter], args: dict[Any, Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """What a function with these parameters, after its images, takes of a call's arguments."""
    kinds, names = {each.kind for each in parameters}, {each.name for each in parameters}
    count = len([name for name in required(parameters) if name not in kwargs])
    pairs = list(args.items())
    count = len(pairs) if inspect.Parameter.VAR_POSITIONAL in kinds else count
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        kwargs = {name: value for name, value in kwargs.items() if name in names}
    by_name = {name: value for name, value in pairs[count:] if name in names}
    return [value for _, value in pairs[:count]], by_name | kwargs


def _is_positional(parameter: inspect.Parameter) -> bool:
    return parameter.kind <= parameter.POSITIONAL_OR_KEYWORD


def _has_rows(value: Any, count: int | None) -> bool:
    if isinstance(value, Images):
        return value.ndim > 0 and len(value) == count
    # A list of tensors that each have rows is what collating makes of a list.
    is_list = type(value) in (list, tuple) and len(value) == count
    return is_list and not all(_has_rows(each, count) for each in value)


def _map(function: Callable[[Any], Any], value: Any, count: int | None) -> Any:
    """Applies the function to each leaf. A list with an entry for each image is one leaf."""
    if isinstance(value, Mapping):
        return {key: _map(function, each, count) for key, each in value.items()}
    if is_dataclass(value):
        value = copy.copy(value)
        for each in fields(value):
            object.__setattr__(value, each.name, _map(function, getattr(value, each.name), count))
        return value
    if isinstance(value, list | tuple) and not _has_rows(value, count):
        return getattr(value, "_make", type(value))([_map(function, x, count) for x in value])
    return function(value)


def _take(leaf: Any, rows: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf[rows.to(leaf.device)]
    return [leaf[row] for row in rows.tolist()]


def _same_form(one: Any, two: Any) -> bool:
    if isinstance(one, Tensor) and isinstance(two, Tensor):
        return (one.shape[1:], one.dtype) == (two.shape[1:], two.dtype)
    return type(one) is type(two)


def _equal(one: Any, two: Any) -> bool:
    if isinstance(one, Tensor) and isinstance(two, Tensor):
        return one is two or torch.equal(one, two)
    return one is two or (isinstance(one, int | float | str | list | tuple) and one == two)
