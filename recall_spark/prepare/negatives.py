"""The negatives that Spark draws for each window. None is one of the user's own items."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from upath import UPath

from recall_spark.config.negatives import Negatives
from recall_spark.errors import ConfigError
from recall_spark.prepare.cutting import Windows
from recall_spark.sampling.distributions import segment_probabilities
from recall_spark.sampling.draws import Urn, draw_excluding, mix, unit_interval
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.features import FeatureSpace
from recall_spark.tables.manifests import Segment
from recall_spark.tables.ragged import Ragged
from recall_spark.tables.vocabulary import FIRST_ID, PADDING, UNKNOWN, Vocabulary

if TYPE_CHECKING:
    from recall_spark.retrieval.annoy_index import AnnoySearch
    from recall_spark.retrieval.exact import ExactSearch
    from recall_spark.retrieval.retriever import Retriever

# Each step takes one of these, so a target meets different ones from epoch to epoch.
STORED_PER_TARGET = 4
MINING_TREES = 8
Drawer = Callable[[Windows], np.ndarray]
Pools = Callable[[Windows, np.ndarray, np.ndarray], Ragged]
"""Each target's list to draw from, given the targets' windows and their slots within them."""


@dataclass(frozen=True)
class FromDistribution:
    name: str
    urn: Urn
    count: int

    def __call__(self, windows: Windows) -> np.ndarray:
        keys = _keys(windows.keys, self.name, self.count)
        drawn = draw_excluding(lambda _, at: self.urn.draw(at), keys, windows.owners.repeat(self.count), windows.own)
        return drawn.reshape(len(windows), -1)


@dataclass(frozen=True)
class FromPools:
    """Draws uniformly from each target's own pool, or from the catalogue where that has nothing to give."""

    name: str
    pools: Pools
    uniform: Urn

    def __call__(self, windows: Windows) -> np.ndarray:
        rows, slots = np.nonzero(windows.positions > 0)
        pools = self.pools(windows, rows, slots)[np.arange(len(rows)).repeat(STORED_PER_TARGET)]
        keys = _keys(mix(windows.keys[rows], slots), self.name, STORED_PER_TARGET)
        owners, drawn = windows.owners[rows].repeat(STORED_PER_TARGET), np.full(len(keys), PADDING, np.int32)

        usable = np.flatnonzero(pools.lengths)
        starts, sizes = pools.starts[usable], pools.lengths[usable]
        drawn[usable] = draw_excluding(
            lambda at, chances: pools.values[starts[at] + (chances * sizes[at]).astype(int)],
            keys[usable],
            owners[usable],
            windows.own,
        )
        left = np.flatnonzero(drawn == PADDING)
        drawn[left] = draw_excluding(lambda _, at: self.uniform.draw(at), ~keys[left], owners[left], windows.own)

        negatives = np.full((len(windows), windows.length, STORED_PER_TARGET), PADDING, np.int32)
        negatives[rows, slots] = drawn.reshape(-1, STORED_PER_TARGET)
        return negatives.reshape(len(windows), -1)


def exposed_pools(windows: Windows, rows: np.ndarray, slots: np.ndarray) -> Ragged:
    """What the user was shown since the previous click; failing that, all they were shown in this segment's time."""
    shown, owners = Ragged.from_arrow(windows.users["exposed"]), windows.owners[rows]
    users, before = Ragged.from_arrow(windows.users["exposed_before"]).flatten()
    ordered = (users << 32) | before

    def first_from(positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(ordered, (owners << 32) | positions)

    positions = windows.positions[rows, slots]
    starts, ends = first_from(positions), first_from(positions + 1)
    # A request that showed only the item clicked has no negative to give.
    is_empty = ends - starts <= (
        np.append(shown.values, PADDING)[starts] == windows.items[rows, slots - windows.length]
    )
    everything = shown.starts[owners], first_from(windows.histories.lengths[owners])
    return Ragged(shown.values, np.where(is_empty, everything[0], starts), np.where(is_empty, everything[1], ends))


class GroupPools:
    """The items that share a value of one column with the target."""

    def __init__(self, codes: np.ndarray, known: np.ndarray) -> None:
        self._groups = np.sort(np.where(codes >= FIRST_ID, codes, PADDING))[:, ::-1]
        items, slots = np.nonzero((self._groups != PADDING) & known[:, None])
        groups = self._groups[items, slots]
        sizes = np.bincount(groups, minlength=self._groups.max() + 1)
        self._members = Ragged.from_lengths(items[np.argsort(groups, kind="stable")], sizes)

    def __call__(self, windows: Windows, rows: np.ndarray, slots: np.ndarray) -> Ragged:
        groups = self._groups[windows.items[rows, slots - windows.length]]
        chances = unit_interval(mix(windows.keys[rows], slots))
        return self._members[groups[np.arange(len(rows)), (chances * (groups != PADDING).sum(1)).astype(int)]]


@dataclass
class MinedPools:
    """A span of an earlier model's ranks. One search, at its middle, serves a whole window."""

    model: UPath
    items: Vocabulary
    ranks: tuple[int, int]
    exact_up_to: int = 200_000
    """With more items, an index is faster, and a span of ranks need not be exact."""

    def __call__(self, windows: Windows, rows: np.ndarray, slots: np.ndarray) -> Ragged:
        from recall_spark.retrieval.towers import Queries

        miner, to_miner, from_miner = self._opened
        middles = (np.maximum(windows.ends - windows.length, 1) + windows.ends) // 2
        histories = windows.histories[windows.owners].between(0, middles)
        translated = Ragged(to_miner[histories.values], histories.starts, histories.ends)
        profiles = miner.card.architecture.user_features.unknown(len(windows))
        queries = Queries(translated.keeping(translated.values >= FIRST_ID), np.full(len(windows), UNKNOWN), profiles)
        ranking = self._search.search(miner.user_vectors(queries), self.ranks[1], None)
        span = from_miner[ranking.items[:, self.ranks[0] - 1 :]]
        return Ragged.from_lengths(span[span >= FIRST_ID], (span >= FIRST_ID).sum(1))[rows]

    @cached_property
    def _search(self) -> "ExactSearch | AnnoySearch":
        from recall_spark.retrieval.annoy_index import AnnoySearch

        miner = self._opened[0]
        if len(miner.catalogue) <= self.exact_up_to:
            return miner.exact
        search = AnnoySearch.build(miner.item_vectors, miner.eligible, MINING_TREES, seed=0)
        search.search_k = MINING_TREES * self.ranks[1]
        return search

    @cached_property
    def _opened(self) -> tuple["Retriever", np.ndarray, np.ndarray]:
        """Another job's model numbers its items differently."""
        from recall_spark.retrieval.retriever import Retriever

        miner = Retriever(self.model)
        theirs, reserved = miner.catalogue.vocabulary, [PADDING, UNKNOWN]
        return (
            miner,
            np.append(reserved, theirs.encode(self.items.ids)),
            np.append(reserved, self.items.encode(theirs.ids)),
        )


def build_drawers(
    settings: Negatives, catalogue: Catalogue, features: FeatureSpace, segment: Segment, miner: UPath | None
) -> dict[str, Drawer]:
    drawers: dict[str, Drawer] = {}
    uniform = segment_probabilities("uniform", catalogue, segment)
    for table in settings.tables:
        if table == "exposed":
            drawers[table] = FromPools(table, exposed_pools, Urn(uniform))
        elif table == "same-group":
            codes = catalogue.column("features")[:, _group_slots(settings.group, features)]
            drawers[table] = FromPools(table, GroupPools(codes, uniform > 0), Urn(uniform))
        elif table == "mined":
            assert miner is not None
            drawers[table] = FromPools(
                table, MinedPools(miner, catalogue.vocabulary, settings.mined.ranks), Urn(uniform)
            )
        elif table not in ("targets", "neighbours"):
            assert settings.per_window
            drawers[table] = FromDistribution(
                table, Urn(segment_probabilities(table, catalogue, segment)), settings.per_window
            )
    return drawers


def _group_slots(name: str | None, features: FeatureSpace) -> slice:
    start = 0
    for field in features.fields:
        if field.name == name or (name is None and field.kind != "numeric"):
            return slice(start, start + field.slots)
        start += field.slots
    names = [field.name for field in features.fields]
    raise ConfigError(f"negatives.group must be one of the items' feature columns, which are {names}")


def _keys(keys: np.ndarray, name: str, count: int) -> np.ndarray:
    return mix(mix(keys, zlib.crc32(name.encode()))[:, None], np.arange(count)).ravel()
