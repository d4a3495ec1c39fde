"""Where each stored table lies, and its columns."""

from dataclasses import dataclass

from upath import UPath

from recall_spark.tables.manifests import Segment

USERS_SCHEMA = (
    "user_id string, user int, items array<int>, profile array<int>, "
    "unseen_start int, validation_start int, test_start int"
)
# The column of items.parquet that counts all events up to the end of each segment.
COUNTS: dict[Segment, str] = {"train": "count", "validation": "count_with_validation", "test": "count_with_test"}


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

    def windows(self, name: str) -> "WindowsFolder":
        return WindowsFolder(self.root / "windows" / name)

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
