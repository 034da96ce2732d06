"""The simulator's cities, kinds of shop and merchants. All figures are made up to be plausible."""

from typing import Any, NamedTuple

import numpy as np

from worker.arrays import Floats, Ints


class City(NamedTuple):
    country: str
    currency: str
    per_usd: float
    lat: float
    lon: float
    utc_offset_h: int
    residents: float
    """Its share of the cardholders."""


class Category(NamedTuple):
    code: str
    share: float
    median_usd: float
    spread: float
    """The standard deviation of the amount's logarithm."""
    online: float
    """The share of its purchases made online."""


def _columns(rows: list[Any]) -> Any:
    """Named tuples as a table whose columns are attributes."""
    return np.rec.fromrecords(rows, names=rows[0]._fields)


CITIES = _columns(
    [
        City("US", "USD", 1, 40.71, -74.01, -5, 0.22),
        City("US", "USD", 1, 34.05, -118.24, -8, 0.16),
        City("US", "USD", 1, 41.88, -87.63, -6, 0.13),
        City("US", "USD", 1, 29.76, -95.37, -6, 0.11),
        City("US", "USD", 1, 25.76, -80.19, -5, 0.09),
        City("US", "USD", 1, 47.61, -122.33, -8, 0.08),
        City("US", "USD", 1, 39.74, -104.99, -7, 0.07),
        City("US", "USD", 1, 36.15, -95.99, -6, 0.04),
        City("CA", "CAD", 1.35, 43.65, -79.38, -5, 0.05),
        City("GB", "GBP", 0.8, 51.51, -0.13, 0, 0.03),
        City("DE", "EUR", 0.92, 52.52, 13.40, 1, 0.02),
        City("ES", "EUR", 0.92, 41.39, 2.17, 1, 0),
        City("MX", "MXN", 18, 19.43, -99.13, -6, 0),
        City("BR", "BRL", 5.5, -23.55, -46.63, -3, 0),
        City("JP", "JPY", 150, 35.68, 139.69, 9, 0),
    ],
)
CATEGORIES = _columns(
    [
        Category("5411", 0.23, 38, 0.8, 0.06),  # groceries
        Category("5814", 0.19, 9, 0.55, 0.12),  # coffee and fast food
        Category("5812", 0.12, 36, 0.6, 0.10),  # restaurants
        Category("5541", 0.10, 40, 0.4, 0),  # fuel
        Category("4121", 0.07, 16, 0.6, 0.7),  # taxis
        Category("5912", 0.05, 18, 0.8, 0.08),  # pharmacies
        Category("5311", 0.08, 45, 0.9, 0.6),  # department stores
        Category("5651", 0.05, 60, 0.8, 0.45),  # clothes
        Category("5815", 0.06, 6, 0.9, 1),  # apps and media
        Category("4900", 0.02, 95, 0.5, 1),  # utilities
        Category("5732", 0.02, 110, 1.1, 0.6),  # electronics
        Category("4722", 0.01, 280, 0.8, 0.9),  # travel
    ],
)
BINS = np.array(["999001", "999002", "999014", "999027", "999130", "999245"])
"""No issuer has these."""


class Merchants:
    """Each city has `per_kind` shops and as many web sites in each category.

    A merchant is a number, and the arrays are indexed by it.
    """

    def __init__(self, per_kind: int, rng: np.random.Generator) -> None:
        self._shape = (2, len(CITIES), len(CATEGORIES), per_kind)
        count = int(np.prod(self._shape))
        online, self.city, self.category, _ = np.unravel_index(np.arange(count), self._shape)
        self.online = online.astype(bool)
        self.price_level = rng.lognormal(0, 0.25, count)
        self.lat = CITIES.lat[self.city] + rng.normal(0, 0.05, count)
        self.lon = CITIES.lon[self.city] + rng.normal(0, 0.06, count)

    def pick(self, online: object, city: Ints | int, category: Ints | int, draw: Floats) -> Ints:
        """Map a uniform `draw` to a merchant, skewed so that a few get most of the trade."""
        rank = (draw**2.5 * self._shape[-1]).astype(np.int64)
        index = (np.asarray(online, np.int64), city, category, rank)
        return np.asarray(np.ravel_multi_index(index, self._shape))
