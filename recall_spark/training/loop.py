"""The training loop that every rank runs."""

import math
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from upath import UPath

from recall_spark.errors import TrainingError
from recall_spark.models.building import build_towers, load_grown
from recall_spark.models.light_gcn import LightGcn
from recall_spark.models.two_tower import TwoTower
from recall_spark.retrieval.towers import read_weights, write_weights
from recall_spark.sampling.sampler import Setup
from recall_spark.sampling.scene import Batch
from recall_spark.storage import copy
from recall_spark.tables.catalogue import Catalogue, read_folder, write_table
from recall_spark.tables.layout import COUNTS, ITEM2VEC, ITEMS
from recall_spark.tables.manifests import SEGMENTS, Epoch, ModelCard, Segment, Training
from recall_spark.training.checkpoint import resume, write_checkpoint
from recall_spark.training.cold_items import ColdItems
from recall_spark.training.item2vec import as_initial_rows, as_table, fit_item2vec
from recall_spark.training.objective import Objective
from recall_spark.training.optimiser import Optimiser, embedding_tables
from recall_spark.training.plan import Phase, Plan
from recall_spark.training.ranks import Ranks
from recall_spark.training.stream import stream_batches
from recall_spark.training.validation import DECIDING, Validator

Report = Callable[[dict[str, Any]], None]
STEPS_PER_REPORT = 20


def fit(plan: Plan, ranks: Ranks, report: Report) -> Training:
    """Train until validation stops improving, then fold in the validation events, then the test events."""
    trainer = Trainer(plan, ranks, report)
    for segment in SEGMENTS:
        if segment not in trainer.progress.finished:
            trainer.train(plan.phase(segment))
            if segment == "train" and trainer.cold_items:
                trainer.cold_items.choose(trainer.validator)
                report({"warming": trainer.progress.warming_gains})
            if ranks.rank == 0 and segment in plan.saved:
                trainer.save(segment, plan.saved[segment])
            trainer.progress.finished.append(segment)
    progress = trainer.progress
    return Training(
        curve=[Epoch(**epoch) for epoch in progress.curve],
        steps=progress.steps,
        targets=progress.targets,
        stepping_seconds=progress.stepping_seconds,
        waiting_seconds=progress.waiting_seconds,
        warming_gains=progress.warming_gains,
    )


class Trainer:
    def __init__(self, plan: Plan, ranks: Ranks, report: Report) -> None:
        self.plan, self.ranks, self.report = plan, ranks, report
        self.recipe = recipe = plan.recipe
        self.catalogue = Catalogue.read(plan.data.root)
        torch.manual_seed(recipe.seed)  # Every rank starts from the same weights.
        new_towers = partial(build_towers, plan.architecture, self.catalogue.column("features"))
        self.model = new_towers()
        began = time.monotonic()
        if not plan.run.checkpoint.exists():
            self._initialise()
        torch.manual_seed(recipe.seed + 1)  # And so do the samplers' own towers, whatever item2vec has drawn.
        setup = Setup(recipe, self.catalogue, plan.dataset.user_rows, plan.windows, ranks, self.model, new_towers)
        self.objective = Objective(setup).to(ranks.device)
        self.optimiser = Optimiser(self.objective, recipe.train, ranks)
        self.validator = Validator(
            plan.data.validation_users, self.catalogue.column("eligible"), recipe.recommend.allow_repeats, ranks
        )
        self.progress = resume(plan.run.checkpoint, self.objective, self.optimiser, ranks.device)
        self.distributed = _distribute(self.objective, ranks)
        self.cold_items = (
            ColdItems(plan, self.model, self.catalogue, self.progress) if isinstance(self.model, TwoTower) else None
        )
        self._began = began - (self.progress.curve[-1]["seconds"] if self.progress.curve else 0)
        if self.progress.curve:
            report({"resumed": len(self.progress.curve)})

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def train(self, phase: Phase) -> None:
        progress = self.progress
        if isinstance(self.model, LightGcn):
            edges = read_folder(self.plan.windows.edges).filter(pc.field("segment") <= SEGMENTS.index(phase.segment))
            self.model.connect(edges["user"].to_numpy(), edges["item"].to_numpy())
        for epoch in range(progress.epochs(phase.segment), phase.epochs):
            if progress.best_weights and epoch - progress.best_epoch > self.recipe.train.patience:
                break
            loss = self.run_epoch(phase, epoch)
            validation = self.validator.score(self.model) if phase.segment == "train" else {}
            if validation and validation[DECIDING] >= progress.best_score:
                progress.best_epoch, progress.best_score = epoch, validation[DECIDING]
                progress.best_weights = {name: part.clone() for name, part in self.model.state_dict().items()}
            progress.curve.append(
                {"segment": phase.segment, "loss": loss, "seconds": self.seconds, "validation": validation}
            )
            self.report({"epoch": progress.curve[-1]})
            if self.ranks.rank == 0:
                write_checkpoint(self.plan.run.checkpoint, progress, self.objective, self.optimiser)
        if progress.best_weights:
            self.model.load_state_dict(progress.best_weights)
            progress.best_weights = None

    def save(self, segment: Segment, folder: UPath) -> None:
        dataset = self.plan.dataset
        if not all(weights.isfinite().all() for weights in self.model.parameters()):
            raise _diverged()
        with self.cold_items.warmed(segment, folder) if self.cold_items else nullcontext():
            write_weights(self.model.eval(), folder)
        copy(self.plan.data.root / ITEMS, folder / ITEMS)
        ModelCard(
            architecture=self.plan.architecture,
            recommend=self.recipe.recommend,
            user_id_type=dataset.log.user_id_type,
            item_id_type=dataset.log.item_id_type,
            popularity=COUNTS[segment],
            trained_through=dataset.log.last_time,
        ).write(folder)

    def _initialise(self) -> None:
        """Start from the champion, from item2vec or from nothing."""
        plan, table, use = self.plan, self.model.items.ids.weight.data, self.recipe.item2vec.use
        if plan.warm_start:
            load_grown(self.model, read_weights(plan.warm_start.model))
            if use != "off" and self.ranks.rank == 0 and (plan.warm_start.model / ITEM2VEC).exists():
                copy(plan.warm_start.model / ITEM2VEC, plan.run.model / ITEM2VEC)
        elif use != "off":
            vectors = fit_item2vec(plan, self.catalogue, self.ranks, lambda loss: self.report({"item2vec": loss}))
            if self.ranks.rank == 0:
                write_table(as_table(vectors, self.catalogue), plan.run.model / ITEM2VEC)
            if use == "initialise":
                table.copy_(as_initial_rows(vectors))

    def run_epoch(self, phase: Phase, epoch: int) -> float:
        ranks, progress, length = self.ranks, self.progress, self.recipe.windows.length_in(phase.segment)
        rows, seed = self.plan.batch(phase.segment) // ranks.size, [self.recipe.seed, len(progress.curve)]
        torch.manual_seed(np.random.SeedSequence([*seed, ranks.rank]).generate_state(1)[0])
        self.objective.begin_epoch(phase.segment, len(progress.curve))
        total, targets = torch.zeros((), device=ranks.device), 0
        table = self.plan.windows.segment(phase.segment)
        with closing(stream_batches(table, rows, ranks.rank, ranks.size, seed)) as stream:
            for step in range(phase.steps_per_epoch):
                asked = time.monotonic()
                columns = {name: ranks.load(column) for name, column in next(stream).items()}
                progress.waiting_seconds += time.monotonic() - asked
                batch = Batch(columns, length, progress.steps)
                loss = self.distributed(batch)
                # A divisor that all ranks share weighs every target alike, however the ranks' counts differ.
                (loss / (rows * length)).backward()
                self.optimiser.step(phase.rate_scale(epoch, step))
                total, targets = total + loss.detach(), targets + len(batch.windows)
                progress.steps += 1
                progress.stepping_seconds += time.monotonic() - asked
                if progress.steps % STEPS_PER_REPORT == 0:
                    self.report({"steps": progress.steps})
        all_losses, all_targets = ranks.sum(total.item(), targets)
        if not math.isfinite(all_losses):
            raise _diverged()
        progress.targets += int(all_targets)
        return all_losses / all_targets


def _distribute(objective: Objective, ranks: Ranks) -> nn.Module:
    tables = embedding_tables(objective)
    if ranks.size == 1 or all(name in tables for name, part in objective.named_parameters() if part.requires_grad):
        return objective
    # The optimiser exchanges the tables' touched rows itself, which NCCL's all-reduce cannot.
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(objective, list(tables))
    return DistributedDataParallel(objective, forward_sync_buffers=False)


def _diverged() -> TrainingError:
    return TrainingError("training diverged: lower train.learning_rate and train.embedding_learning_rate")
