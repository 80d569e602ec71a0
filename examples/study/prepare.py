"""Writes one site's share of a public data set to patients.npz. Usage: prepare.py (north | south | west)

The data is Breast Cancer Wisconsin (Diagnostic), by William Wolberg, Olvi Mangasarian, Nick Street and W. Street, from
the UCI Machine Learning Repository (CC BY 4.0), as scikit-learn ships it. A real site has records of its own.
"""

import sys

import numpy as np
from sklearn.datasets import load_breast_cancer

# The sites differ in size. West sees the smallest tumours and north the largest, so their classes differ too.
SHARES = {"west": slice(0, 70), "south": slice(70, 240), "north": slice(240, None)}


def records_of(site: str) -> dict[str, np.ndarray]:
    features, is_benign = load_breast_cancer(return_X_y=True)
    generator = np.random.default_rng(0)
    by_size = np.argsort(features[:, 0] + generator.normal(0, 4, len(features)))
    rows = generator.permutation(by_size[SHARES[site]])
    splits = np.resize(["train", "train", "train", "validation", "test"], len(rows))
    return {"features": features[rows], "is_malignant": 1 - is_benign[rows], "split": splits}


if __name__ == "__main__":
    np.savez("patients.npz", **records_of(sys.argv[1]))
