"""Which images make up an epoch's batches."""

from collections.abc import Sequence

import numpy as np

from data.annotations import Annotations


def epoch_order(
    rows: np.ndarray,
    batch_size: int,
    seed: int,
    epoch: int,
    weights: np.ndarray | None = None,
    shapes: np.ndarray | None = None,
) -> np.ndarray:
    """[steps, batch_size] of `rows`. The last batch wraps around, so all have one size.

    With `weights`, images are drawn with replacement. With `shapes` (widths and heights), images
    of like aspect ratio share a batch. Both have an entry for each of `rows`.
    """
    random = np.random.default_rng([seed, epoch])
    steps = -(-len(rows) // batch_size)
    if weights is None:
        order = np.resize(random.permutation(len(rows)), steps * batch_size)
    else:
        order = random.choice(len(rows), steps * batch_size, p=weights / weights.sum())
    if shapes is not None:
        order = order[np.argsort(shapes[order, 0] / shapes[order, 1], kind="stable")]
        order = random.permutation(order.reshape(steps, batch_size))
    return rows[order].reshape(steps, batch_size)


def image_weights(annotations: Annotations, ap: Sequence[float | None]) -> np.ndarray:
    """Each class gets 1.1 − AP, shared among the images that show it. Backgrounds get the mean."""
    plain = ~annotations.difficult
    images, labels = np.unique([annotations.owners[plain], annotations.labels[plain]], axis=1)
    need = np.array([0, *(1.1 - (value or 0) for value in ap)])
    shares = need[labels] / np.bincount(labels)[labels]
    weights = np.bincount(images, shares, minlength=len(annotations)).astype(float)
    return np.where(weights > 0, weights, weights[weights > 0].mean() if len(images) else 1)
