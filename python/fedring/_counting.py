"""Counts the samples in a batch from the shapes of its tensors, and refuses to guess where the shapes are ambiguous."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedring._codec import is_a

CountedBatch = tuple[Any, int | None]
"""A batch, and its number of samples if the loader knows that number."""

_IMAGE_CHANNELS = (1, 3)


class AmbiguousError(Exception):
    """A batch's samples cannot be counted. The message completes the sentence "a batch has ..."."""


def _is_list_of_images(items: Sequence[object]) -> bool:
    shapes: list[Sequence[int]] = [getattr(each, "shape", ()) for each in items]
    return bool(shapes) and all(len(shape) == 3 and shape[0] in _IMAGE_CHANNELS for shape in shapes)


def _shapes(part: object, is_whole_batch: bool = False) -> Iterator[Sequence[int]]:
    if hasattr(part, "shape"):
        yield part.shape
    elif is_a(part, "torch.nn.utils.rnn", "PackedSequence"):
        yield (int(part.batch_sizes[0]),)  # type: ignore[attr-defined]
    elif isinstance(part, (Mapping, list, tuple)):
        # A batch that is a pair is an input and its target. In any other list, each tensor may be one sample.
        if isinstance(part, (list, tuple)) and _is_list_of_images(part) and not (is_whole_batch and len(part) == 2):
            raise AmbiguousError("a list of tensors that may each be one image")
        for each in part.values() if isinstance(part, Mapping) else part:
            yield from _shapes(each)


def samples_in(batch: object, sequence_first: bool) -> int:
    """Return the length of the first axis, which all of the batch's tensors must share, or raise AmbiguousError.

    `sequence_first` is true if the model has layers whose first axis is time.
    """
    shapes = [shape for shape in _shapes(batch, is_whole_batch=True) if len(shape) > 0]
    if not shapes:
        raise AmbiguousError("no tensor with an axis")
    if len(lengths := sorted({int(shape[0]) for shape in shapes})) > 1:
        raise AmbiguousError(f"tensors of the lengths {lengths[0]} and {lengths[-1]}")
    second_lengths = {shape[1] if len(shape) > 1 else lengths[0] for shape in shapes}
    if sequence_first and len(second_lengths) == 1 and lengths[0] not in second_lengths:
        raise AmbiguousError("a first axis that may be time, since the model has layers without batch_first")
    return lengths[0]
