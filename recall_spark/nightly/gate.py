"""Decides whether a new model becomes the champion. Only a gap beyond sampling noise counts against it."""

import math

from scipy.special import stdtrit

from recall_spark.config.settings import Gate
from recall_spark.nightly.records import Verdict
from recall_spark.tables.manifests import Comparison, Trial

# Hit rates drift from night to night, but do not halve unless the events are broken.
COLLAPSE = 0.5


def judge(trial: Trial, champions_own: Trial | None, gate: Gate) -> Verdict:
    """`champions_own` is the trial that the champion passed on its own night."""
    model, popular, champion = trial.model, trial.over_popular, trial.over_champion
    hit = f"Hit@{trial.k}"
    faults: list[str] = []
    notes: list[str] = []

    def trails(lead: Comparison) -> bool:
        return lead.mean + _noise(lead, gate) < -gate.tolerance * (model.mean - lead.mean)

    if model.mean + _noise(model, gate) < trial.chance:
        faults.append(f"{hit} is {model.mean:.3f}, below the {trial.chance:.3f} of random lists")

    if model.users < 2:
        notes.append("warning: too few test events to judge the model by")

    if champion.users:
        (faults if trails(champion) else notes).append(_against("the champion", hit, champion, gate))
    elif champions_own:
        notes.append("no test event is new to the champion, so the two cannot be compared")

    # A model that trails most-popular may still replace a champion that does no better.
    champion_is_better = champions_own is not None and (
        champion.mean < 0 if champion.users else champions_own.over_popular.mean >= 0
    )
    warning = "warning: the model trails most-popular. " if popular.mean < 0 else ""
    (faults if trails(popular) and champion_is_better else notes).append(
        warning + _against("most-popular", hit, popular, gate)
    )

    if champions_own and champions_own.protocol == trial.protocol:
        usual = champions_own.model.mean - _noise(champions_own.model, gate)
        if model.mean + _noise(model, gate) < COLLAPSE * usual:
            faults.append(
                f"{hit} has collapsed to {model.mean:.3f}, from {champions_own.model.mean:.3f} on the champion's "
                "own night: check the latest events, and if they are right, accept it with rollback --to"
            )

    if faults and gate.enabled:
        return Verdict(status="refused", reasons=faults)
    return Verdict(status="promoted", reasons=faults + notes)


def _noise(measure: Comparison, gate: Gate) -> float:
    """The half-width of a one-sided interval. A few users who happen to agree do not make it zero."""
    if measure.users < 2:
        return math.inf
    return stdtrit(measure.users - 1, gate.confidence) * max(measure.error, 0.5 / measure.users)


def _against(name: str, hit: str, lead: Comparison, gate: Gate) -> str:
    return f"{hit} against {name}: {lead.mean:+.3f}, where noise is {_noise(lead, gate):.3f} ({lead.users:,} users)"
