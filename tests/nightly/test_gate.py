import pytest

from recall_spark.config.settings import Gate
from recall_spark.nightly.gate import judge
from recall_spark.tables.manifests import Comparison, Trial


def trial(hit=0.5, over_popular=0.2, over_champion=None, users=2_000):
    def measured(mean):
        return Comparison(users=0 if mean is None else users, mean=mean or 0, error=0.45 / users**0.5)

    return Trial(
        k=100,
        protocol="time",
        chance=0.1,
        model=measured(hit),
        over_popular=measured(over_popular),
        over_champion=measured(over_champion),
    )


@pytest.mark.parametrize(
    ("tonight", "champions_own", "status", "reason"),
    [
        (trial(), None, "promoted", "against most-popular: +0.200"),
        (trial(over_popular=-0.2), None, "promoted", "warning: the model trails most-popular"),
        (trial(hit=0.01), None, "refused", "random lists"),
        (trial(over_champion=-0.1), trial(), "refused", "against the champion: -0.100"),
        (trial(over_champion=-0.1, users=12), trial(), "promoted", "against the champion"),
        (trial(hit=0, over_champion=-1, users=1), trial(), "promoted", "against the champion"),
        (trial(over_popular=-0.2), trial(), "refused", "trails most-popular"),
        (trial(over_popular=-0.2, over_champion=0.01), trial(), "promoted", "trails most-popular"),
        (trial(hit=0.15, over_popular=0, over_champion=0), trial(), "refused", "collapsed"),
    ],
)
def test_verdicts(tonight, champions_own, status, reason):
    verdict = judge(tonight, champions_own, Gate())
    assert verdict.status == status
    assert reason in " ".join(verdict.reasons)
