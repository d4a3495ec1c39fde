"""A generated shop: skewed users and items, and habits that a model can learn."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from recall_spark.config.settings import SECONDS_PER_DAY
from recall_spark.tables.ragged import enumerate_counts

OPENING = datetime(2024, 1, 1, tzinfo=UTC)
REGIONS = ("north", "east", "south", "west")
ITEMS_PER_SHELF = 50
SHELVES_PER_CATEGORY = 4


@dataclass(frozen=True)
class Shop:
    """Shoppers stay at a shelf for a few clicks, then go to the next, back to their favourite, or anywhere."""

    users: int = 3_000
    items: int = 2_000
    events_per_user: float = 25
    days: int = 60
    seed: int = 0
    spread: float = 0.8
    """The standard deviation of the log of users' numbers of events."""
    hit_share: float = 0
    """The share of all clicks that go to one item."""

    @property
    def shelves(self) -> int:
        return max(1, self.items // ITEMS_PER_SHELF)

    def clicks(self, first_user: int = 0, users: int | None = None) -> pa.Table:
        """The events of a range of users, so that a large log can be made in parts."""
        random, count = np.random.default_rng([self.seed, first_user]), users or self.users
        lengths = np.ceil(
            random.lognormal(np.log(self.events_per_user) - self.spread**2 / 2, self.spread, count)
        ).astype(int)
        shoppers, steps = enumerate_counts(lengths)
        total = len(shoppers)

        move = random.random(total)
        jumps = (move < 0.15) | (steps == 0)
        favourites = self._favourite_shelf(first_user + np.arange(count), random)[shoppers]
        landing = np.where(random.random(total) < 0.6, favourites, _skewed(self.shelves, total, random))
        last_jump = np.maximum.accumulate(np.where(jumps, np.arange(total), 0))
        walked = np.cumsum(move > 0.75)
        shelves = (landing[last_jump] + walked - walked[last_jump]) % self.shelves
        places = _skewed(min(ITEMS_PER_SHELF, self.items), total, random)
        items = shelves * ITEMS_PER_SHELF + places

        seconds = random.integers(self.days * SECONDS_PER_DAY, size=total)
        items[random.random(total) < self.hit_share] = 0
        return pa.table(
            {
                "user_id": first_user + shoppers,
                "item_id": items,
                "timestamp": int(OPENING.timestamp()) + seconds[np.lexsort((seconds, shoppers))],
            }
        )

    def impressions(self, clicks: pa.Table) -> pa.Table:
        """With each click, a page of items from its shelf and from anywhere, that one among them."""
        random, clicked = np.random.default_rng([self.seed, 1]), clicks["item_id"].to_numpy()
        nearby = (clicked // ITEMS_PER_SHELF * ITEMS_PER_SHELF)[:, None] + random.integers(
            min(ITEMS_PER_SHELF, self.items), size=(len(clicked), 2)
        )
        page = np.column_stack([clicked, nearby, random.integers(self.items, size=(len(clicked), 2))])
        rows = clicks.take(np.arange(len(clicked)).repeat(page.shape[1]))
        return rows.set_column(1, "item_id", pa.array(page.ravel()))

    def item_table(self) -> pa.Table:
        items = np.arange(self.items)
        categories = items // (ITEMS_PER_SHELF * SHELVES_PER_CATEGORY)
        prices = np.random.default_rng(self.seed).lognormal(2 + categories % 3, 0.4).round(2)
        return pa.table(
            {
                "item_id": items,
                "title": [f"Product {item}" for item in items],
                "category": [f"category {category}" for category in categories],
                "tags": [f"shelf {item // ITEMS_PER_SHELF}|colour {item % 7}" for item in items],
                "price": prices,
            }
        )

    def user_table(self) -> pa.Table:
        users = np.arange(self.users)
        return pa.table({"user_id": users, "region": np.array(REGIONS)[users % len(REGIONS)]})

    def _favourite_shelf(self, users: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Each region has its own part of the shop."""
        home = users % len(REGIONS) * self.shelves // len(REGIONS)
        return home + _skewed(max(1, self.shelves // len(REGIONS)), len(users), random)


def write_demo(folder: Path, shop: Shop | None = None) -> Path:
    """Write a shop's files and a configuration for them, and return the configuration's path."""
    shop, inputs = shop or Shop(), folder.absolute() / "generated"
    inputs.mkdir(parents=True, exist_ok=True)
    lines = [f"output = {_quoted(folder.absolute())}"]
    clicks = shop.clicks()
    tables = {
        "events": clicks,
        "impressions": shop.impressions(clicks),
        "users": shop.user_table(),
        "items": shop.item_table(),
    }
    for section, table in tables.items():
        pyarrow.csv.write_csv(table, inputs / f"{section}.csv")
        lines += ["", f"[{section}]", f"path = {_quoted(inputs / f'{section}.csv')}"]
    configuration = inputs / "demo.toml"
    configuration.write_text("\n".join([*lines, 'title = "title"', ""]), encoding="utf-8")
    return configuration


def _quoted(path: Path) -> str:
    return json.dumps(str(path), ensure_ascii=False)


def _skewed(size: int, draws: int, random: np.random.Generator) -> np.ndarray:
    """Numbers below `size`, the small ones far likelier."""
    return (size * random.random(draws) ** 2.5).astype(int)
