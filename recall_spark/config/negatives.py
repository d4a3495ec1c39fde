"""The settings of the negative samplers."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from recall_spark.config.methods import DEFAULT_METHOD, Method, find_method
from recall_spark.config.section import Section

Few = Annotated[int, Field(ge=1, le=256)]
Rank = Annotated[int, Field(ge=1, le=10_000)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Mined(Section):
    model: str | None = None
    """None for a first pass of the job's own, "champion", or a model's URI."""
    ranks: tuple[Rank, Rank] = (101, 500)
    easy_per_hard: PositiveFloat = 100


class Dns(Section):
    candidates: Few = 8
    band: tuple[Fraction, Fraction] | None = None


class Srns(Section):
    memory: Few = 8
    refresh: Few = 32
    variance_weight: Annotated[float, Field(ge=0)] = 5
    warm_up_epochs: PositiveInt = 4
    temperature: PositiveFloat = 10


class Irgan(Section):
    temperature: PositiveFloat = 6
    """The paper's 0.2 leaves the discriminator only the top few items, and it learns no ranking of the rest."""
    pretraining_epochs: Annotated[int, Field(ge=0)] = 1


class Advir(Section):
    temperature: PositiveFloat = 1.5
    epsilon: PositiveFloat = 0.1


class Mcns(Section):
    power: PositiveFloat = 0.75
    steps: Few = 10


class MixGcf(Section):
    candidates: Few = 4
    """The paper takes 16 to 64, which on cosines validated worse and costs more."""


class Negatives(Section):
    method: str | dict[str, PositiveFloat] = DEFAULT_METHOD
    pool: Annotated[int, Field(ge=1, le=65_536)] | None = None
    per_window: Annotated[int, Field(ge=1, le=4_096)] | None = None
    per_target: Few | None = None
    fresh: bool = False
    selected: Few = 4
    hard_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    group: str | None = None
    mined: Mined = Mined()
    dns: Dns = Dns()
    srns: Srns = Srns()
    irgan: Irgan = Irgan()
    advir: Advir = Advir()
    mcns: Mcns = Mcns()
    mixgcf: MixGcf = MixGcf()

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.methods:
            raise ValueError("a blend needs at least one method")
        for name, pair in (("mined.ranks", self.mined.ranks), ("dns.band", self.dns.band)):
            if pair and pair[0] > pair[1]:
                raise ValueError(f"{name} must run from the smaller number to the larger")
        return self

    @property
    def weights(self) -> dict[str, float]:
        """Each method's share of the loss."""
        if isinstance(self.method, dict):
            return {name: weight / sum(self.method.values()) for name, weight in sorted(self.method.items())}
        if not find_method(self.method).is_hard:
            return {self.method: 1}
        share = 1 / (1 + self.mined.easy_per_hard) if self.method == "mined" else self.hard_share
        return {"word2vec": 1 - share, self.method: share}

    @property
    def methods(self) -> dict[str, Method]:
        return {name: find_method(name) for name in self.weights}

    @property
    def tables(self) -> list[str]:
        return sorted({table for method in self.methods.values() for table in method.tables})

    def choose(self, kind: Literal["losses", "encoders"], key: str, chosen: str | None) -> Any:
        """The user's loss or encoder if every method works with it; unset, the heaviest method's first."""
        methods = [self.methods[name] for name in sorted(self.weights, key=lambda name: -self.weights[name])]
        usable = [each for each in getattr(methods[0], kind) if all(each in getattr(other, kind) for other in methods)]
        if not usable:
            raise ValueError(f"the methods of negatives.method {self.method!r} share no {key}")
        if chosen not in (None, *usable):
            raise ValueError(f"negatives.method {self.method!r} needs {key} = {' or '.join(usable)}, not {chosen}")
        return chosen or usable[0]
