"""Where each stored table lies, and its columns."""

from dataclasses import dataclass

from upath import UPath

from recall_spark.tables.manifests import ModelCard, Segment

USERS_SCHEMA = (
    "user_id string, user int, items array<int>, times array<double>, profile array<int>, "
    "unseen_start int, validation_start int, test_start int"
)
# The column of items.parquet that counts all events up to the end of each segment.
COUNTS: dict[Segment, str] = {"train": "count", "validation": "count_with_validation", "test": "count_with_test"}
IMPRESSIONS: dict[Segment, str] = {segment: name.replace("count", "impressions") for segment, name in COUNTS.items()}
ITEMS, WEIGHTS = "items.parquet", "weights.safetensors"
WARMER, ITEM2VEC = "warmer.safetensors", "item2vec.parquet"
REPORT = "report.html"
MODEL_FILES = (ITEMS, WEIGHTS, ModelCard.filename)
EXPOSURES_SCHEMA = "user_id string, exposed array<int>, exposed_before array<int>"


def negatives_column(table: str) -> str:
    return "negatives_" + table.replace("-", "_")


@dataclass(frozen=True)
class DatasetFolder:
    """What one input and split give, whatever is trained on it."""

    root: UPath

    @property
    def users(self) -> UPath:
        return self.root / "users"

    @property
    def validation_users(self) -> UPath:
        return self.root / "validation_users"

    @property
    def exposures(self) -> UPath:
        """The items shown to each user, each with the position of the first click that is not earlier."""
        return self.root / "exposures"

    def windows(self, name: str) -> "WindowsFolder":
        return WindowsFolder(self.root / "windows" / name)

    def arrivals(self, name: str) -> UPath:
        return self.root / "arrivals" / name

    def miner(self, name: str) -> "RunFolder":
        return RunFolder(self.root / "miners" / name)

    def export(self, name: str) -> UPath:
        return self.root / "exports" / name


@dataclass(frozen=True)
class WindowsFolder:
    root: UPath

    @property
    def table(self) -> UPath:
        return self.root / "table"

    @property
    def draws(self) -> UPath:
        """How often each item stands among each segment's negatives."""
        return self.root / "draws.parquet"

    @property
    def neighbours(self) -> UPath:
        return self.root / "neighbours"

    @property
    def edges(self) -> UPath:
        """Each distinct user and item, with the number of the first segment that holds the pair."""
        return self.root / "edges"

    def segment(self, segment: Segment) -> UPath:
        return self.table / f"segment={segment}"


@dataclass(frozen=True)
class RunFolder:
    root: UPath

    @property
    def checkpoint(self) -> UPath:
        return self.root / "checkpoint.pt"

    @property
    def measured(self) -> UPath:
        """The model as it stood before it met the test events."""
        return self.root / "measured"

    @property
    def model(self) -> UPath:
        return self.root / "model"

    @property
    def recommendations(self) -> UPath:
        return self.root / "recommendations"
