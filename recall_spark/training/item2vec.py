"""Trains item2vec on the training windows, before the towers."""

from collections.abc import Callable
from contextlib import closing

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from recall_spark.models.layers import INITIAL_SCALE
from recall_spark.models.skip_gram import SkipGram, draw_pairs, keep_chances
from recall_spark.sampling.distributions import segment_probabilities
from recall_spark.sampling.draws import Urn
from recall_spark.tables.catalogue import Catalogue
from recall_spark.tables.layout import COUNTS
from recall_spark.tables.ragged import to_lists
from recall_spark.tables.vocabulary import PADDING
from recall_spark.training.optimiser import Optimiser
from recall_spark.training.plan import Phase, Plan
from recall_spark.training.ranks import Ranks
from recall_spark.training.stream import stream_batches

RATE = 0.04


def fit_item2vec(plan: Plan, catalogue: Catalogue, ranks: Ranks, report: Callable[[float], None]) -> Tensor:
    """Each item's centre vector; zero for one without a training event. `report` hears each epoch's loss."""
    recipe, settings = plan.recipe, plan.recipe.item2vec
    assert recipe.model.embedding and recipe.train.batch and recipe.windows.length
    model = SkipGram(len(catalogue), recipe.model.embedding).to(ranks.device)
    optimiser = Optimiser(model, recipe.train.model_copy(update={"embedding_learning_rate": RATE}), ranks)
    counts = torch.tensor(catalogue.column(COUNTS["train"]), device=ranks.device)
    keep, urn = (
        keep_chances(counts, settings.subsample),
        Urn(segment_probabilities(settings.method, catalogue, "train")),
    )
    phase = Phase("train", settings.epochs, plan.phase("train").steps_per_epoch)
    table, rows = plan.windows.segment("train"), recipe.train.batch // ranks.size
    torch.manual_seed(recipe.seed + ranks.rank)
    with closing(stream_batches(table, rows, ranks.rank, ranks.size, [recipe.seed])) as stream:
        for epoch in range(phase.epochs):
            total, pairs = 0.0, 0
            for step in range(phase.steps_per_epoch):
                windows = ranks.load(next(stream)["items"])
                centres, contexts = draw_pairs(windows, recipe.windows.length, keep, settings.radius)
                chances = torch.rand(len(centres), settings.negatives, dtype=torch.float64).numpy()
                negatives = torch.from_numpy(urn.draw(chances)).to(contexts)
                loss = model(centres, contexts, negatives.masked_fill(negatives == contexts[:, None], PADDING))
                loss.backward()
                optimiser.step(phase.rate_scale(epoch, step))
                total, pairs = total + loss.item(), pairs + len(centres)
            report(total / max(pairs, 1))
    return model.centres.weight.detach() * (counts > 0)[:, None]


def as_initial_rows(vectors: Tensor) -> Tensor:
    """At the scale of a fresh table, and without the direction that all skip-gram vectors share."""
    is_trained = vectors.any(1, keepdim=True)
    centred = (vectors - vectors.sum(0) / is_trained.sum()) * is_trained
    return centred * INITIAL_SCALE / (centred.square().mean(1, keepdim=True).sqrt() + 1e-12)


def as_table(vectors: Tensor, catalogue: Catalogue) -> pa.Table:
    items = np.flatnonzero(catalogue.column(COUNTS["train"]))
    return pa.table({"item_id": catalogue.vocabulary.decode(items), "vector": to_lists(vectors.cpu().numpy()[items])})
