"""Every setting and its default. `None` on a tuning knob means "derive it from the data"."""

from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from recall_spark.config.methods import EncoderName, LossName
from recall_spark.config.negatives import Negatives
from recall_spark.config.section import Section, Share
from recall_spark.config.sources import Events, Features, Items, Location, Source

MAX_K = 10_000
MAX_HISTORY = 2_048
SECONDS_PER_DAY = 86_400


ListLength = Annotated[int, Field(ge=1, le=MAX_K)]
Layout = Literal["pointwise", "pairwise", "listwise"]


class Split(Section):
    method: Literal["time", "leave-last-out"] = "time"
    validation_share: Annotated[float, Field(gt=0, le=0.4)] = 0.03
    test_share: Annotated[float, Field(gt=0, le=0.4)] = 0.03


class Windows(Section):
    length: Annotated[int, Field(ge=1, le=MAX_HISTORY)] | None = None
    final_length: Annotated[int, Field(ge=1, le=MAX_HISTORY)] | None = None
    replay_share: Annotated[float, Field(ge=0, le=1)] = 0.1

    def length_in(self, segment: str) -> int:
        assert self.length
        return self.length if segment == "train" else min(self.final_length or self.length, self.length)


class Loss(Section):
    name: LossName | None = None
    temperature: PositiveFloat | None = None
    margin: PositiveFloat = 0.2
    log_q: bool = True


class Model(Section):
    encoder: EncoderName | None = None
    dimension: Annotated[int, Field(ge=2, le=1_024)] | None = None
    embedding: Annotated[int, Field(ge=2, le=1_024)] | None = None
    history: Annotated[int, Field(ge=1, le=MAX_HISTORY)] | None = None
    decay_rates: Annotated[list[Annotated[float, Field(ge=0, le=1)]], Field(min_length=1)] = [0, 0.7, 0.95]
    user_layers: list[PositiveInt] = [128]
    item_layers: list[PositiveInt] = []
    activation: Literal["relu", "prelu"] = "relu"
    user_id: bool = False
    blocks: Annotated[int, Field(ge=1, le=16)] = 1
    heads: Annotated[int, Field(ge=1, le=16)] = 2
    interests: Annotated[int, Field(ge=2, le=16)] = 4
    hops: Annotated[int, Field(ge=1, le=8)] = 3
    dropout: Share | None = None

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        if self.encoder == "attention" and (self.embedding or self.dimension or 64) % self.heads:
            raise ValueError("the heads share the embedding, so model.heads must divide its width")
        return self


class Train(Section):
    workers: PositiveInt = 1
    batch: PositiveInt | None = None
    epochs: PositiveInt | None = None
    final_epochs: PositiveInt = 2
    final_rate: PositiveFloat | None = None
    patience: PositiveInt = 3
    learning_rate: PositiveFloat = 4e-3
    embedding_learning_rate: PositiveFloat | None = None
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    precision: Literal["fp32", "tf32", "bf16"] = "bf16"
    warm_start: bool = True
    timeout_seconds: PositiveInt = 900
    max_table_gb: PositiveFloat = 5.12


class ColdStart(Section):
    enabled: bool = True
    events: Annotated[int, Field(ge=2, le=200)] = 20
    """An item with fewer is cold."""

    @property
    def phases(self) -> list[int]:
        """An item's clicks by the end of each phase of its arrival. The last phase is what the others predict."""
        return [*sorted({1, *(max(1, self.events // part) for part in (10, 4, 2, 1))}), 2 * self.events]


class Item2Vec(Section):
    use: Literal["off", "export", "initialise"] = "off"
    method: Literal["uniform", "word2vec", "log", "ralm"] = "word2vec"
    epochs: PositiveInt = 5
    radius: Annotated[int, Field(ge=1, le=16)] = 5
    negatives: Annotated[int, Field(ge=1, le=64)] = 5
    subsample: PositiveFloat = 1e-3


class Evaluate(Section):
    k: list[ListLength] = [10, 50, 100]
    max_users: PositiveInt | None = None

    def users(self, items: int) -> int:
        """Exact search costs users times items, so a large catalogue is measured on fewer users."""
        return self.max_users or min(max(5_000_000_000 // items, 5_000), 50_000)


class Index(Section):
    recall: Annotated[float, Field(gt=0, le=1)] = 0.95
    trees: PositiveInt = 16
    max_search_k: PositiveInt | None = None


class Recommend(Section):
    k: ListLength = 100
    allow_repeats: bool = False
    search: Literal["auto", "exact", "annoy"] = "auto"
    exclude: list[str | int] = []
    exclude_path: Location | None = None


class Export(Section):
    layouts: list[Layout] = []
    negatives: Annotated[int, Field(ge=1, le=256)] = 2
    history: Annotated[int, Field(ge=1, le=MAX_HISTORY)] = 20


class Checks(Section):
    enabled: bool = True
    max_age_days: Annotated[float, Field(gt=0, allow_inf_nan=True)] = 3
    min_size_ratio: Share = 0.5
    min_agreement: Share = 0.5


class Gate(Section):
    enabled: bool = True
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.99
    tolerance: Share = 0.02


class Mlflow(Section):
    tracking_uri: str | None = None
    experiment: str | None = None
    model: str | None = None


class Retention(Section):
    runs: PositiveInt = 14


class Lock(Section):
    wait_minutes: Annotated[float, Field(ge=0)] = 120
    expiry_seconds: PositiveFloat = 120


class Settings(Section):
    output: Location
    events: Events
    impressions: Events | None = None
    users: Features | None = None
    items: Items | None = None
    as_of: date | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    split: Split = Split()
    windows: Windows = Windows()
    negatives: Negatives = Negatives()
    loss: Loss = Loss()
    model: Model = Model()
    train: Train = Train()
    cold_start: ColdStart = ColdStart()
    item2vec: Item2Vec = Item2Vec()
    evaluate: Evaluate = Evaluate()
    index: Index = Index()
    recommend: Recommend = Recommend()
    export: Export = Export()
    checks: Checks = Checks()
    gate: Gate = Gate()
    mlflow: Mlflow = Mlflow()
    retention: Retention = Retention()
    lock: Lock = Lock()
    spark: dict[str, str | int | float | bool] = {}

    @model_validator(mode="before")
    @classmethod
    def _impressions_follow_events(cls, values: Any) -> Any:
        events, impressions = values.get("events"), values.get("impressions")
        if isinstance(events, dict) and isinstance(impressions, dict):
            names = {key: events[key] for key in ("user", "item", "time") if key in events}
            return values | {"impressions": names | impressions}
        return values

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.negatives.choose("losses", "loss.name", self.loss.name)
        self.negatives.choose("encoders", "model.encoder", self.model.encoder)
        for name, method in self.negatives.methods.items():
            if method.needs and getattr(self, method.needs) is None:
                raise ValueError(f"negatives.method {name!r} needs {method.needs}: set {method.needs}.path")
        if "same-group" in self.negatives.methods and self.items and self.items.declared is not None:
            groups = [*(self.items.declared), *(["flags"] if self.items.flags else [])]
            if not groups or self.negatives.group not in (None, *groups):
                raise ValueError(f"negatives.group must be one of the items' feature columns, which are {groups}")
        if self.events.lookback_days and self.as_of is None:
            raise ValueError("events.lookback_days counts back from a date: add --as-of")
        if self.train.batch and self.train.batch % self.train.workers:
            raise ValueError("train.batch is shared between ranks, so it must be a multiple of train.workers")
        return self

    @property
    def sources(self) -> dict[str, Source]:
        """What the job reads. Impressions outnumber clicks, so they are read only for a method that needs them."""
        is_shown = any(method.needs == "impressions" for method in self.negatives.methods.values())
        sources = {
            "events": self.events,
            "impressions": self.impressions if is_shown else None,
            "users": self.users,
            "items": self.items,
        }
        return {section: source for section, source in sources.items() if source}

    @property
    def most_items(self) -> int:
        """Every rank holds the whole id table, and at times several copies."""
        width = self.model.embedding or self.model.dimension or 64
        return int(self.train.max_table_gb * 1e9 / (4 * width))

    @property
    def period(self) -> tuple[float | None, float | None]:
        """The epoch seconds from which, and before which, events are used."""
        if self.as_of is None:
            return None, None
        end = datetime.combine(self.as_of, time(), UTC).timestamp()
        days = self.events.lookback_days
        return (end - days * SECONDS_PER_DAY if days else None), end
