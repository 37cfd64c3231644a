"""The statistics by which LeRobot's policies normalise a column."""

from typing import Any

import numpy as np

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOST_PIXELS = 20_000


class Statistics:
    """As in LeRobot, a dataset's quantiles are the means of its episodes'."""

    def __init__(self) -> None:
        self._count, self._shape = 0, (-1,)
        self._sums: dict[str, Any] = {}

    def add(self, column: np.ndarray, count: int) -> dict[str, Any]:
        """Returns those of this episode of `count` steps. A video's are for each channel, with pixels from 0 to 1."""
        rows = column.reshape(len(column), -1)
        if column.ndim == 4:
            pixels, self._shape = column.reshape(-1, column.shape[-1]), (-1, 1, 1)  # type: ignore[assignment]
            rows = pixels[:: (len(pixels) // _MOST_PIXELS) | 1] / 255
        rows = np.sort(rows.astype(float), 0)
        own = {"min": rows[0], "max": rows[-1], "mean": rows.mean(0), "std": rows.std(0)}
        own |= {name: rows[round(share * (len(rows) - 1))] for name, share in _QUANTILES.items()}
        sums = self._sums or dict.fromkeys(own, 0.0) | {"min": np.inf, "max": -np.inf}
        self._sums = {
            name: sums[name] + count * (own[name] ** 2 + own["mean"] ** 2 if name == "std" else own[name])
            for name in own
        }
        self._sums |= {"min": np.minimum(sums["min"], own["min"]), "max": np.maximum(sums["max"], own["max"])}
        self._count += count
        return self._listed(own, count)

    def total(self) -> dict[str, Any]:
        found = {name: value / (1 if name in ("min", "max") else self._count) for name, value in self._sums.items()}
        return self._listed(found | {"std": np.sqrt(np.maximum(0, found["std"] - found["mean"] ** 2))}, self._count)

    def _listed(self, values: dict[str, Any], count: int) -> dict[str, Any]:
        return {name: value.reshape(self._shape).tolist() for name, value in values.items()} | {"count": [count]}
