"""What every method must do. A method that is added to METHODS is tested here without further work."""

from contextlib import closing

import numpy as np
import pytest
import torch

from recall_spark.config.methods import METHODS
from recall_spark.nightly.mining import find_miner
from recall_spark.prepare.windows import ensure_windows
from recall_spark.retrieval.retriever import Retriever
from recall_spark.retrieval.towers import Queries, read_weights
from recall_spark.sampling.popularity import UniformPool
from recall_spark.sampling.scene import Batch, Encoding, Scene
from recall_spark.storage import locate
from recall_spark.tables.catalogue import read_folder
from recall_spark.tables.layout import RunFolder
from recall_spark.tables.vocabulary import FIRST_ID
from recall_spark.training.launch import run_on_ranks
from recall_spark.training.loop import Trainer, fit
from recall_spark.training.plan import Plan
from recall_spark.training.ranks import Ranks
from recall_spark.training.stream import stream_batches
from tests.support import recipe_for

SMALL = ("train.epochs=3", "train.final_epochs=1", "train.batch=64", "model.dimension=16", "negatives.pool=64")
NAMES = [*METHODS, "tests.sampling.test_contract:Hardest", "{log = 3, same-group = 1, dns = 1}"]


class Hardest(UniformPool):
    """A user's own sampler."""

    def select(self, scene):
        return scene.choose(scene.scores().topk(16).indices)


class Killed(Exception):
    pass


@pytest.fixture(scope="module")
def plan_for(spark, shop, shop_data, tmp_path_factory):
    everything = "{" + ", ".join(f"{name} = 1" for name in METHODS if name not in ("irgan", "srns")) + "}"
    miner = find_miner(spark, recipe_for(shop, shop_data, *SMALL, "negatives.method=mined"), shop_data, None, None)
    # One table with every method's columns spares a Spark job for each.
    recipe = recipe_for(shop, shop_data, *SMALL, f"negatives.method={everything}")
    windows = ensure_windows(spark, recipe, shop_data, miner=miner)

    def build(name, *overrides):
        own = recipe_for(shop, shop_data, *SMALL, f"negatives.method={name}", *overrides)
        return Plan.of(own, shop_data, windows, RunFolder(locate(str(tmp_path_factory.mktemp("run")))))

    return build


def test_folds_with_shorter_windows_train_on_fewer_old_targets(spark, shop, shop_data, tmp_path):
    shorter = ("windows.length=8", "windows.final_length=2", "windows.replay_share=0")
    recipe = recipe_for(shop, shop_data, *SMALL, *shorter, "negatives.method={in-batch = 1, same-group = 1}")
    plan = Plan.of(recipe, shop_data, ensure_windows(spark, recipe, shop_data), RunFolder(locate(str(tmp_path))))
    trainer, fold = Trainer(plan, Ranks(), id), plan.phase("test")
    trainer.train(fold)
    assert (plan.batch("test"), plan.rows["test"]) == (4 * 64, plan.dataset.users["test"])
    assert 1.5 < trainer.progress.targets / (fold.steps_per_epoch * plan.batch("test")) <= 2
    assert 0 < fold.rate_scale(0, 0) <= recipe.train.final_rate < 1


def first_batch(plan, rows=64):
    with closing(stream_batches(plan.windows.segment("train"), rows, 0, 1, [0])) as stream:
        return Batch(
            {name: torch.tensor(values).long() for name, values in next(stream).items()}, plan.recipe.windows.length, 0
        )


@pytest.mark.parametrize("name", NAMES)
def test_it_learns_resumes_exactly_and_leaves_a_model_that_serves(plan_for, name):
    whole, interrupted = plan_for(name), plan_for(name)
    training = fit(whole, Ranks(), lambda _: None)
    # Random lists would hit one time in six.
    assert max(epoch.validation.get("hit_at_100", 0) for epoch in training.curve) > 0.35

    epochs = []

    def kill_in_the_third_epoch(message):
        epochs.extend(["done"] * ("epoch" in message))
        if len(epochs) == 3:
            raise Killed

    with pytest.raises(Killed):
        fit(interrupted, Ranks(), kill_in_the_third_epoch)
    messages = []
    fit(interrupted, Ranks(), messages.append)
    assert messages[0] == {"resumed": 2}
    torch.testing.assert_close(read_weights(interrupted.run.model), read_weights(whole.run.model), atol=1e-4, rtol=0)

    vectors = Retriever(whole.run.model).user_vectors(Queries.from_users(read_folder(whole.data.users)))
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("allow_repeats", ["true", "false"])
@pytest.mark.parametrize("name", [name for name in METHODS if METHODS[name].tables != ("neighbours",)])
def test_no_target_or_gap_counts_as_a_negative(plan_for, name, allow_repeats):
    plan = plan_for(f"{{{name} = 1}}", f"recommend.allow_repeats={allow_repeats}")
    trainer, batch = Trainer(plan, Ranks(), print), first_batch(plan)
    (sampler,) = trainer.objective.samplers
    sampler.begin_epoch("train", 0)
    candidates = sampler.propose(batch)
    scene = Scene(Encoding.of(trainer.model.eval(), batch, candidates.items), candidates, None, allow_repeats == "true")
    is_negative = (candidates.items != batch.targets[:, None]) & (candidates.items >= FIRST_ID)
    assert is_negative[~scene.masked].all()
    assert (~scene.masked).float().mean() > 0.5


@pytest.mark.parametrize("name", ["word2vec", "in-batch", "mixed"])
def test_log_q_makes_the_pool_an_unbiased_estimate_of_the_catalogue(plan_for, name):
    plan = plan_for(name)
    (sampler,) = Trainer(plan, Ranks(), print).objective.samplers
    sampler.begin_epoch("train", 0)
    table, weights, drawable = first_batch(plan, plan.rows["train"]), [], set()
    for step in range(200):
        candidates = sampler.propose(Batch(table.columns, table.length, step))
        is_item = candidates.items >= FIRST_ID
        weights.append((-candidates.log_expected[is_item]).exp().sum())
        drawable.update(candidates.items[is_item].tolist())
    assert np.mean(weights) == pytest.approx(len(drawable), rel=0.05)


def test_every_method_keeps_two_ranks_in_step(spark, plan_for):
    plans = [plan_for(name, "train.workers=2", "train.epochs=2") for name in NAMES]
    plans[0] = plan_for(NAMES[0], "train.workers=2", "model.encoder=attention", "item2vec.use=initialise")

    def work(ranks, report):
        gaps = []
        for plan in plans:
            trainer = Trainer(plan, ranks, lambda _: None)
            trainer.train(plan.phase("train"))
            state = ranks.gather(
                torch.cat([part.flatten().float() for part in trainer.objective.state_dict().values()])[None]
            )
            gaps.append(float((state[0] - state[1]).abs().max()))
        return gaps

    assert dict(zip(NAMES, run_on_ranks(spark, work, plans[0].recipe.train, print), strict=True)) == dict.fromkeys(
        NAMES, 0
    )


@pytest.mark.parametrize("name", ["word2vec", "in-batch"])
def test_two_ranks_match_one_at_equal_global_batch(spark, plan_for, name):
    exact = ("model.dropout=0", "train.epochs=1", "model.activation=prelu")
    one, two = plan_for(name, *exact), plan_for(name, *exact, "train.workers=2")
    alone = fit(one, Ranks(), lambda _: None)
    together = run_on_ranks(spark, lambda ranks, report: fit(two, ranks, report), two.recipe.train, lambda _: None)
    assert [epoch.loss for epoch in together.curve] == pytest.approx([epoch.loss for epoch in alone.curve], rel=1e-4)
    torch.testing.assert_close(read_weights(two.run.model), read_weights(one.run.model), atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    "overrides",
    [
        ["negatives.fresh=true"],
        ["model.encoder=attention", "model.blocks=2"],
        ["model.encoder=multi-interest", "negatives.method={log = 1, dns = 1, srns = 1, mcns = 1, advir = 1}"],
        ["loss.name=hinge", "model.encoder=mean"],
        [
            "loss.name=bce",
            "negatives.per_target=2",
            "model.user_id=true",
            "model.embedding=8",
            "model.item_layers=[32]",
        ],
    ],
)
def test_other_recipes_learn(plan_for, overrides):
    curve = fit(plan_for("log", *overrides), Ranks(), lambda _: None).curve
    assert curve[2].loss < curve[0].loss
    assert curve[2].validation["hit_at_100"] > 0.35


def test_training_stops_once_validation_stops_improving(plan_for):
    plan = plan_for("uniform", "train.epochs=200", "train.patience=1", "train.embedding_learning_rate=0.2")
    trainer = Trainer(plan, Ranks(), lambda _: None)
    trainer.train(plan.phase("train"))
    scores = [epoch["validation"]["ndcg_at_100"] for epoch in trainer.progress.curve]
    assert len(scores) == np.argmax(scores) + 2 < 200
    assert trainer.validator.score(trainer.model)["ndcg_at_100"] == pytest.approx(max(scores))
