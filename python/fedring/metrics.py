"""Metrics of the joined test data of all sites, to return from `evaluate` in place of a number.

    def evaluate(model):
        return {"samples": len(y), "auc": fedring.metrics.AUC(model(x), y)}

A site sends counts, which the aggregator adds up before it works the metric out. The arguments may be lists, NumPy or
JAX arrays, or PyTorch tensors on any device. The metrics of several batches can be added with `+` or `sum`.
"""

from __future__ import annotations

import copy
from typing import Any, Literal

import numpy as np

from fedring._core import PooledMetric
from fedring._errors import InputError
from fedring._numbers import as_array

__all__ = ["AUC", "F1", "AveragePrecision", "ConfusionMatrix", "Pooled"]


class Pooled:
    """The base class of the metrics."""

    def __init__(self, counts: PooledMetric) -> None:
        self._counts = counts

    def __add__(self, other: Pooled | Literal[0]) -> Pooled:
        if not isinstance(other, Pooled):
            return self if other == 0 else NotImplemented
        both = copy.copy(self)
        both._counts = self._counts.plus(other._counts)
        return both

    __radd__ = __add__


class AUC(Pooled):
    """The area under the ROC curve, as scikit-learn's `roc_auc_score`.

    scores: for each sample, the probability or the logit of class 1. All sites must give the same kind.
    labels: 0 or 1 for each sample.
    """

    def __init__(self, scores: Any, labels: Any) -> None:
        super().__init__(PooledMetric.auc(*_scored(scores, labels)))


class AveragePrecision(Pooled):
    """As scikit-learn's `average_precision_score`. The arguments are those of `AUC`."""

    def __init__(self, scores: Any, labels: Any) -> None:
        super().__init__(PooledMetric.average_precision(*_scored(scores, labels)))


class F1(Pooled):
    """As scikit-learn's `f1_score`.

    predicted: each sample's class, or a row of scores for each sample, whose highest decides.
    labels: each sample's class, from 0.
    average: "binary" for the F1 of class 1 among two, or "macro" for the mean over the classes that occur.
    """

    def __init__(self, predicted: Any, labels: Any, average: Literal["binary", "macro"] = "binary") -> None:
        if average not in ("binary", "macro"):
            raise InputError(f'average is {average!r}; expected "binary" or "macro"')
        classes = _classified(predicted, labels)
        if average == "binary" and any(each.max(initial=0) > 1 for each in classes):
            raise InputError('F1 has more than two classes; pass it average="macro"')
        super().__init__((PooledMetric.f1 if average == "binary" else PooledMetric.macro_f1)(*classes))


class ConfusionMatrix(Pooled):
    """The counts of each label and prediction, for up to 128 classes. The arguments are those of `F1`.

    Under the key NAME, the `eval` event has the matrix, and the metrics NAME.accuracy and NAME.f1, the macro F1.
    """

    def __init__(self, predicted: Any, labels: Any) -> None:
        super().__init__(PooledMetric.confusion_matrix(*_classified(predicted, labels)))


def _classes_in(array: np.ndarray[Any, Any], what: str) -> np.ndarray[Any, Any]:
    if not (np.isfinite(array).all() and (array % 1 == 0).all()):
        raise InputError(f"the {what} are not all whole numbers; expected classes, as from `scores > 0.5`")
    return np.ascontiguousarray(array.ravel(), np.int64)


def _require_one_each(predictions: np.ndarray[Any, Any], labels: np.ndarray[Any, Any], what: str) -> None:
    if predictions.squeeze().shape != labels.squeeze().shape:
        raise InputError(f"the labels have the shape {labels.shape}, and the {what} {predictions.shape}")


def _scored(scores: Any, labels: Any) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    numbers, classes = as_array(scores, "scores"), as_array(labels, "labels")
    _require_one_each(numbers, classes, "scores, which must be those of class 1 alone,")
    return np.ascontiguousarray(numbers.ravel(), np.float64), _classes_in(classes, "labels")


def _classified(predicted: Any, labels: Any) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    numbers, classes = as_array(predicted, "predicted"), as_array(labels, "labels")
    if numbers.ndim == 2 and numbers.shape[1] > 1 and classes.size == len(numbers):
        numbers = numbers.argmax(1)
    _require_one_each(numbers, classes, "predictions")
    return _classes_in(numbers, "predictions"), _classes_in(classes, "labels")
