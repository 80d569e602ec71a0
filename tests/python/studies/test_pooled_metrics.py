"""`fedring.metrics` against scikit-learn on the joined data."""

import numpy as np
import pytest
import torch
from sklearn import metrics as reference

import fedring
from fedring.metrics import AUC, F1, AveragePrecision, ConfusionMatrix

pytestmark = pytest.mark.cpu


def evaluation_of(job, evaluate):
    def script(trainer):
        for rnd in fedring.join({"w": np.zeros(1)}, evaluate=lambda _: evaluate(trainer)).rounds():
            rnd.samples = 1

    job.run(script)
    return job.events("eval")[-1]


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


SCORES = {
    "probabilities": sigmoid,
    "logits": lambda logits: logits,
    "large logits": lambda logits: 40 * logits,
    "near 0": lambda logits: sigmoid(logits - 20),
    "near 1": lambda logits: sigmoid(logits + 12),
    "near 1 in fp32": lambda logits: sigmoid(logits + 12).astype(np.float32),
    "near both": lambda logits: sigmoid(logits + 15 * np.sign(logits)),
    "around 0.9999": lambda logits: 0.9999 + 2e-6 * logits,
    "crowded at 0.999": lambda logits: 0.999 + 1e-7 * logits,
    "crowded at a half": lambda logits: 0.5 + 1e-4 * logits,
    "crowded logits": lambda logits: -5 + 1e-3 * logits,
    "tiny": lambda logits: np.exp(logits - 120),
    "near a half": lambda logits: sigmoid(logits / 10),
    "tied": lambda logits: sigmoid(logits).round(1),
}


@pytest.mark.parametrize(("samples", "positives"), [(300, 0.3), (30_000, 0.5), (30_000, 0.001)])
def test_auc_is_within_a_thousandth_of_scikit_learns_and_average_precision_is_close(deploy, samples, positives):
    generator = np.random.default_rng(0)
    labels = generator.random(samples) < positives
    logits = generator.normal(1.5 * labels - 1)
    order = np.argsort(logits + generator.normal(size=samples))  # Each site has other scores.
    rows = dict(zip(["eu/0", "eu/1", "us/0"], np.split(order, [samples // 10, samples // 2]), strict=True))

    def evaluate(trainer):
        own = rows[trainer]
        metrics = {"samples": len(own)}
        for name, scale in SCORES.items():
            scores = scale(logits[own])
            metrics |= {f"auc {name}": AUC(scores, labels[own]), f"ap {name}": AveragePrecision(scores, labels[own])}
        return metrics

    pooled = evaluation_of(deploy({"eu": 2, "us": 1}, rounds=1), evaluate)["metrics"]
    for name, scale in SCORES.items():
        assert pooled[f"auc {name}"] == pytest.approx(reference.roc_auc_score(labels, scale(logits)), abs=1e-3), name
        precision = reference.average_precision_score(labels, scale(logits))
        has_many_ties = name.startswith(
            ("around", "large", "crowded")
        )  # Ties lower this metric, and cancel out in an AUC.
        assert pooled[f"ap {name}"] == pytest.approx(precision, abs=7e-3 if has_many_ties else 1e-3), name


@pytest.mark.parametrize("settings", [{}, {"middles": ["a", "b"]}], ids=["flat", "tiers"])
def test_a_site_with_one_class_counts_and_each_figure_says_what_it_covers(deploy, settings):
    sites = {
        "a/0": ([0, 0, 1, 1], [0.1, 0.2, 0.3, 0.4]),
        "b/0": ([0, 0, 1, 1], [0.6, 0.7, 0.8, 0.9]),
        "c/0": ([0, 0, 0, 0], [0.5] * 4),
    }

    def evaluate(trainer):
        labels, scores = sites[trainer]
        return {"samples": 4, "auc": AUC(scores, labels), "own": float("nan") if trainer == "c/0" else 1}

    job = deploy({"a": 1, "b": 1, "c": 1}, rounds=1, **settings)
    watch = job.command("watch")
    result = evaluation_of(job, evaluate)
    assert result["metrics"] == {"auc": 0.625, "own": 1}
    assert result["coverage"] == {
        "auc": {"pooled": True, "sites": 3, "realms": ["a", "b", "c"]},
        "own": {"pooled": False, "sites": 2, "realms": ["a", "b"]},
    }
    assert [each["metrics"].get("auc") for each in result["realms"].values()] == [1, 1, None]
    assert "auc 0.6250 (pooled over a, b, c)  own 1.000 (on 8 samples) (mean of a, b)" in watch.ends(0)


def test_metrics_of_classes_equal_scikit_learns_and_add_up_over_batches(deploy):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(5, (400,), generator=generator).sort().values  # No site has all classes.
    logits = torch.randn(400, 5, generator=generator) + torch.nn.functional.one_hot(labels)
    predicted = logits.argmax(1)

    def evaluate(trainer):
        batches = torch.arange(400).split([100, 300])[trainer == "b/0"].split(64)
        return {
            "samples": sum(map(len, batches)),
            "matrix": sum(ConfusionMatrix(logits[rows], labels[rows]) for rows in batches),
            "macro": sum(F1(predicted[rows], labels[rows], "macro") for rows in batches),
            "binary": sum(F1(predicted[rows] == 4, labels[rows] == 4) for rows in batches),
        }

    result = evaluation_of(deploy({"a": 1, "b": 1}, rounds=1), evaluate)
    assert result["confusion"] == {"matrix": reference.confusion_matrix(labels, predicted).tolist()}
    macro = reference.f1_score(labels, predicted, average="macro")
    assert result["metrics"] == pytest.approx(
        {
            "matrix.accuracy": reference.accuracy_score(labels, predicted),
            "matrix.f1": macro,
            "macro": macro,
            "binary": reference.f1_score(labels == 4, predicted == 4),
        }
    )


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: AUC([0.1, 0.2], [0]), "shape"),
        (lambda: AUC(np.zeros((3, 2)), [0, 1, 0]), "class 1 alone"),
        (lambda: AUC([0.1, 0.2], [-1, 1]), "the class -1"),
        (lambda: AUC([0, 1], [0.1, 0.2]), "whole numbers"),
        (lambda: F1([0.1, 0.9], [0, 1]), "scores > 0.5"),
        (lambda: F1([0, 2], [0, 1]), "macro"),
        (lambda: ConfusionMatrix([128], [0]), "from 0 to 127"),
        (lambda: AUC([0.1], [0]) + F1([0], [0]), "one kind"),
    ],
)
def test_wrong_arguments_are_refused(make, words):
    with pytest.raises(fedring.InputError, match=words):
        make()
