"""The statistics by which LeRobot's policies normalise a column."""

from typing import Any

import numpy as np

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOST_PIXELS = 20_000
_MOST_SAMPLED_VALUES = 500_000
_LEAST_SAMPLED_ROWS = 1000


class Statistics:
    """A dataset's quantiles are those of a random sample of its rows. The mean of its episodes' would be too narrow."""

    def __init__(self) -> None:
        self._count, self._shape = 0, (-1,)
        self._sums: dict[str, Any] = {}
        self._sample: list[np.ndarray] = []
        self._sampled, self._share, self._random = 0, 1.0, np.random.default_rng(0)

    def add(self, column: np.ndarray, count: int) -> dict[str, Any]:
        """Returns those of this episode of `count` steps. A video's are for each channel, with pixels from 0 to 1."""
        rows = column.reshape(len(column), -1)
        if column.ndim == 4:
            pixels, self._shape = column.reshape(-1, column.shape[-1]), (-1, 1, 1)  # type: ignore[assignment]
            rows = pixels[:: (len(pixels) // _MOST_PIXELS) | 1] / 255
        self._add_to_sample(rows)
        rows = rows.astype(float)
        own = {"min": rows.min(0), "max": rows.max(0), "mean": rows.mean(0), "std": rows.std(0)}
        sums = self._sums or dict.fromkeys(own, 0.0) | {"min": np.inf, "max": -np.inf}
        self._sums = {
            name: sums[name] + count * (own[name] ** 2 + own["mean"] ** 2 if name == "std" else own[name])
            for name in own
        }
        self._sums |= {"min": np.minimum(sums["min"], own["min"]), "max": np.maximum(sums["max"], own["max"])}
        self._count += count
        return self._listed(own | _quantiles(rows), count)

    def total(self) -> dict[str, Any]:
        found = {name: value / (1 if name in ("min", "max") else self._count) for name, value in self._sums.items()}
        found |= _quantiles(np.concatenate(self._sample).astype(float))
        return self._listed(found | {"std": np.sqrt(np.maximum(0, found["std"] - found["mean"] ** 2))}, self._count)

    def _add_to_sample(self, rows: np.ndarray) -> None:
        self._sample.append(rows[self._random.random(len(rows)) < self._share])
        self._sampled += len(self._sample[-1])
        if self._sampled > max(_LEAST_SAMPLED_ROWS, _MOST_SAMPLED_VALUES // rows.shape[1]):
            self._sample = [np.concatenate(self._sample)[self._random.random(self._sampled) < 0.5]]
            self._sampled, self._share = len(self._sample[0]), self._share / 2

    def _listed(self, values: dict[str, Any], count: int) -> dict[str, Any]:
        return {name: value.reshape(self._shape).tolist() for name, value in values.items()} | {"count": [count]}


def _quantiles(rows: np.ndarray) -> dict[str, np.ndarray]:
    rows = np.sort(rows, 0)
    return {name: rows[round(share * (len(rows) - 1))] for name, share in _QUANTILES.items()}
