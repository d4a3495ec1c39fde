"""Every value of `negatives.method`, and what it needs. A new sampler is one line here."""

import importlib.util
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from recall_spark.errors import ConfigError

LossName = Literal["bce", "bpr", "hinge", "softmax"]
EncoderName = Literal["mean", "decay", "attention", "multi-interest", "lightgcn"]
SEQUENCE_ENCODERS: tuple[EncoderName, ...] = ("decay", "mean", "attention", "multi-interest")
ANY_ENCODER: tuple[EncoderName, ...] = (*SEQUENCE_ENCODERS, "lightgcn")
ANY_LOSS: tuple[LossName, ...] = ("softmax", "bpr", "hinge", "bce")
BPR_FIRST: tuple[LossName, ...] = ("bpr", "softmax", "hinge", "bce")


class Method(NamedTuple):
    sampler: str
    """`module:Class`. A module that starts with a dot is one of `recall_spark.sampling`."""
    tables: tuple[str, ...] = ()
    """What Spark draws or counts for it."""
    losses: tuple[LossName, ...] = ANY_LOSS
    """The losses that it works with; the first is its default. Likewise the encoders."""
    encoders: tuple[EncoderName, ...] = ANY_ENCODER
    needs: Literal["impressions", "items"] | None = None
    is_hard: bool = False
    """Its negatives alone would leave most of the catalogue unranked, so easy ones go beside them."""


METHODS = {
    "uniform": Method(".popularity:Popularity", ("uniform",)),
    "word2vec": Method(".popularity:Popularity", ("word2vec",)),
    "log": Method(".popularity:Popularity", ("log",)),
    "ralm": Method(".popularity:Popularity", ("ralm",)),
    "in-batch": Method(".batch:InBatch", ("targets",), losses=("softmax",)),
    "mixed": Method(".batch:Mixed", ("targets",), losses=("softmax",)),
    "exposed": Method(".attached:Attached", ("exposed",), needs="impressions", is_hard=True),
    "exposure-random": Method(".popularity:Popularity", ("exposure-random",), needs="impressions"),
    "same-group": Method(".attached:Attached", ("same-group",), needs="items", is_hard=True),
    "mined": Method(".attached:Attached", ("mined",), is_hard=True),
    "dns": Method(".dns:Dns", ("uniform",), BPR_FIRST),
    "srns": Method(".srns:Srns", ("uniform",), BPR_FIRST, SEQUENCE_ENCODERS),
    "irgan": Method(".irgan:Irgan", ("uniform",), ("bce",), SEQUENCE_ENCODERS),
    "advir": Method(".advir:Advir", ("uniform",), BPR_FIRST),
    "mcns": Method(".mcns:Mcns", ("neighbours",), ("hinge", "bpr", "softmax", "bce")),
    "mixgcf": Method(".mixgcf:MixGcf", ("uniform",), BPR_FIRST, ("lightgcn",)),
}
DEFAULT_METHOD = "word2vec"


def find_method(name: str) -> Method:
    """A listed method, or the user's own sampler, named `module:Class`, which is given uniform negatives."""
    if name in METHODS:
        return METHODS[name]
    module, _, attribute = name.partition(":")
    if attribute.isidentifier() and all(part.isidentifier() for part in module.split(".")):
        return Method(name, ("uniform",))
    raise ValueError(f"{name!r} is not one of {', '.join(METHODS)}, nor your own sampler as module:Class")


def own_source(name: str) -> str | None:
    """The code of a user's sampler, so that an edit to it counts as a change of settings."""
    if name in METHODS:
        return None
    module = name.partition(":")[0]
    with suppress(ImportError):
        spec: Any = importlib.util.find_spec(module)
        if spec and spec.loader:
            return spec.loader.get_source(module)
    raise ConfigError(f"negatives.method: cannot find the module {module!r}; add its folder to PYTHONPATH")
