"""The methods and losses that a comparison trains."""

from collections.abc import Sequence
from dataclasses import dataclass

from recall_spark.config.loading import override
from recall_spark.config.methods import METHODS
from recall_spark.config.settings import Settings
from recall_spark.errors import ConfigError


@dataclass(frozen=True)
class Contender:
    name: str
    overrides: tuple[str, ...]
    """What to set in order to adopt it."""
    settings: Settings


def line_up(settings: Settings, methods: Sequence[str], losses: Sequence[str]) -> list[Contender]:
    """Each method with each loss that it works with. Without methods, all that the settings allow."""
    contenders = []
    for method in dict.fromkeys(methods or METHODS):
        refusal = None
        usable = []
        for loss in dict.fromkeys(losses or [""]):
            try:
                usable.append(_contender(settings, method, loss))
            except ConfigError as error:
                refusal = error
        if methods and refusal and not usable:
            raise refusal
        contenders += usable
    if len(contenders) < 2:
        raise ConfigError("a comparison needs at least two methods or losses")
    return contenders


def _contender(settings: Settings, method: str, loss: str) -> Contender:
    """A blend is written `word2vec=0.9+same-group=0.1`."""
    value = "{" + method.replace("+", ", ") + "}" if "=" in method else f'"{method}"'
    chosen = override(settings, f"negatives.method={value}", *([f"loss.name={loss}"] if loss else []))
    loss = chosen.negatives.choose("losses", "loss.name", chosen.loss.name)
    return Contender(f"{method} / {loss}", (f"negatives.method = {value}", f'loss.name = "{loss}"'), chosen)
