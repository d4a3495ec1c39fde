"""What each finished stage says about its folder."""

from typing import Any, Literal

from pydantic import BaseModel

from recall_spark.config.settings import Model, Recommend, Split
from recall_spark.storage import Manifest
from recall_spark.tables.features import FeatureSpace

Segment = Literal["train", "validation", "test"]
SEGMENTS: tuple[Segment, ...] = ("train", "validation", "test")
Rival = Literal["model", "measured"]
IdType = Literal["string", "int", "bigint"]


class Stage(Manifest):
    """Marks one stage of a run as finished."""

    seconds: float = 0


class LogSummary(BaseModel):
    """The accepted events, before the split."""

    events: int
    users: int
    first_time: float
    last_time: float
    typical_history: float
    """The geometric mean of users' numbers of events."""
    rejected: int
    digest: str
    """Changes with any accepted event or its place in a user's history, and with nothing else."""
    user_id_type: IdType
    item_id_type: IdType


class Cutoffs(BaseModel):
    """The first validation time and the first test time."""

    validation: float
    test: float
    halved: bool = False
    """The two are one time, so each user's held-out events are shared out by position."""


class Dataset(Manifest):
    """Describes `items.parquet` and the `users` table."""

    filename = "dataset.json"

    log: LogSummary
    split: Split
    items: int
    """Distinct items among the accepted events."""
    item_rows: int
    user_rows: int
    events: dict[Segment, int]
    users: dict[Segment, int]
    """Users with a target in each segment. Nobody's first event is a target."""
    cutoffs: Cutoffs | None
    follows_champion: bool
    """Every held-out event is later than all that the champion has trained on."""
    rival: Rival | None
    """Which of the champion's models has not met the events from each user's `unseen_start` on."""
    agreement: float | None
    """The share of returning users whose past is the same as in the champion's data."""
    item_features: FeatureSpace
    user_features: FeatureSpace

    @property
    def counts(self) -> dict[str, int]:
        return {"events": self.log.events, "users": self.log.users, "items": self.items}

    def architecture(self, model: Model) -> "Architecture":
        sizes = ("item_rows", "user_rows", "item_features", "user_features")
        return Architecture(model=model, **{name: getattr(self, name) for name in sizes})


class WindowTables(Manifest):
    """Describes the window table of each segment."""

    filename = "windows.json"

    rows: dict[Segment, int]


class Architecture(BaseModel):
    """All that it takes to build the towers that a set of weights fits."""

    model: Model
    item_rows: int
    user_rows: int
    item_features: FeatureSpace
    user_features: FeatureSpace

    def continues(self, earlier: "Architecture") -> bool:
        """Whether the earlier weights fit these towers once their tables have grown."""
        return (
            self.model.model_dump(exclude={"dropout"}) == earlier.model.model_dump(exclude={"dropout"})
            and self.item_features.signature == earlier.item_features.signature
            and self.user_features.signature == earlier.user_features.signature
        )


class ModelCard(Manifest):
    """Describes a folder of weights and items."""

    filename = "model.json"

    architecture: Architecture
    recommend: Recommend
    user_id_type: IdType
    item_id_type: IdType
    popularity: str
    """The column of `items.parquet` that counts the events that these weights trained on."""
    trained_through: float
    """No later event has shaped these weights, and any other may have."""


class IndexCard(Manifest):
    filename = "index.json"

    trees: int
    search_k: int
    recall: float


class Epoch(BaseModel):
    segment: Segment
    loss: float
    seconds: float
    """Since training began."""
    validation: dict[str, float] = {}


class Training(Stage):
    filename = "training.json"

    curve: list[Epoch] = []
    steps: int = 0
    targets: int = 0
    stepping_seconds: float = 0
    """Spent in steps, of which:"""
    waiting_seconds: float = 0
    """Spent waiting for Petastorm."""
    warming_gains: dict[str, float] = {}
    """What warming each group of cold items added to the validation NDCG@100. Those that gained are warmed."""


class Comparison(BaseModel):
    """A mean over users and its standard error."""

    users: int
    mean: float
    error: float


class Trial(BaseModel):
    """Next-event hit rates on the same test events, for the gate."""

    k: int
    protocol: str
    """Hit rates of different nights compare only under the same one."""
    chance: float
    model: Comparison
    over_popular: Comparison
    over_champion: Comparison


class Evaluation(Stage):
    filename = "evaluation.json"

    users: int
    metrics: dict[str, float]
    trial: Trial


class Prepared(Stage):
    """How one run will train: its settings with nothing left open, and its windows."""

    filename = "prepared.json"

    recipe: dict[str, Any]
    """The derived sections."""
    warm_start: bool
    windows: str | None
    """None where the run only adds items."""
