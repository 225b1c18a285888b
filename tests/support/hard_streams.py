"""Seeded streams of the kinds that trouble an adaptive model: (features, columns, labels)."""

import numpy as np


def _numeric(table, labels):
    columns = {f"x{index}": column for index, column in enumerate(table.T)}
    return dict.fromkeys(columns, "gaussian"), columns, labels


def _bells(rng, rows, features, priors, gap):
    """Independent normal features, for which textbook Naive Bayes is the right model."""
    labels = rng.choice(len(priors), rows, p=priors)
    centres = rng.normal(0, gap, (len(priors), features))
    spreads = np.exp(rng.normal(0, gap / 2, centres.shape) * (np.arange(features) % 2))
    return centres[labels] + spreads[labels] * rng.normal(size=(rows, features)), labels


def heavy_tails(rng, rows):
    table, labels = _bells(rng, rows, 5, [0.8, 0.2], 0.6)
    return _numeric(np.round(np.exp(2 * table + 3), 2), labels)


def leaves_its_range(rng, rows):
    table, labels = _bells(rng, rows, 4, [0.5, 0.5], 0.8)
    table[:, 0] += np.linspace(0, 60, rows)
    table[rows // 3 :, 1] += 50
    return _numeric(table, labels)


def rare_positives(rng, rows):
    return _numeric(*_bells(rng, rows, 8, [0.99, 0.01], 0.6))


def many_classes(rng, rows):
    return _numeric(*_bells(rng, rows, 10, np.full(40, 1 / 40), 1.0))


def many_features(rng, rows):
    return _numeric(*_bells(rng, rows, 150, [0.5, 0.3, 0.2], 0.15))


def many_missing(rng, rows):
    table, labels = _bells(rng, rows, 12, [0.6, 0.3, 0.1], 0.7)
    table[rng.random(table.shape) < 0.6] = np.nan
    features, columns, labels = _numeric(table, labels)
    for name in list(columns)[:4]:
        features[name], columns[name] = "categorical", np.round(columns[name])
    return features, columns, labels


def xor_among_noise(rng, rows, noise=50, together=2):
    """The class is the parity of a few features, none of which says anything alone."""
    table = rng.random((rows, noise + together))
    telling = rng.choice(noise + together, together, replace=False)
    return _numeric(table, (table[:, telling] > 0.5).sum(axis=1) % 2)


HARD_STREAMS = (
    heavy_tails,
    leaves_its_range,
    rare_positives,
    many_classes,
    many_features,
    many_missing,
)
