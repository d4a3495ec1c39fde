"""Each method's processor time a step, on one thread, beside `uniform` with the same loss and encoder."""

import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.tables import prepare_tables
from recall_spark.config.loading import load_settings
from recall_spark.config.methods import METHODS, SEQUENCE_ENCODERS
from recall_spark.datasets.generated import Shop, write_demo
from recall_spark.prepare.recipe import derive_recipe
from recall_spark.tables.layout import RunFolder
from recall_spark.tables.manifests import Dataset
from recall_spark.training.loop import Trainer
from recall_spark.training.plan import Phase, Plan
from recall_spark.training.ranks import Ranks

STEPS = 10
# SRNS costs most once it holds five snapshots.
EPOCHS = 8


def main():
    torch.set_num_threads(1)
    with TemporaryDirectory() as folder:
        config = str(write_demo(Path(folder), Shop(users=3_000, items=4_000, events_per_user=50)))
        # One table with every method's columns, so that all pay the same for reading.
        blend = ", ".join(f"{name} = 1" for name in METHODS if name not in ("irgan", "srns"))
        data, windows = prepare_tables(load_settings(config, [f"negatives.method={{{blend}}}", "train.epochs=1"]))

        @cache  # A second training in one folder would resume the first, and take no step.
        def milliseconds(name, loss, encoder):
            chosen = [f"negatives.method={name}", f"loss.name={loss}", f"model.encoder={encoder}", "train.patience=99"]
            recipe = derive_recipe(load_settings(config, chosen), Dataset.read(data.root))
            stamps = []
            trainer = Trainer(
                Plan.of(recipe, data, windows, RunFolder(data.root / f"{name}-{loss}-{encoder}")), Ranks(), id
            )
            step = trainer.optimiser.step
            trainer.optimiser.step = lambda rate: (step(rate), stamps.append(time.thread_time()))
            trainer.train(Phase("validation", EPOCHS, STEPS))
            return 1e3 * torch.tensor(stamps[-3 * STEPS :], dtype=torch.float64).diff().median().item()

        print("| Method | Loss | ms a step | Times uniform |\n|---|---|---|---|")
        for name, method in METHODS.items():
            recipe = method.losses[0], method.encoders[0]
            uniform, own = milliseconds("uniform", *recipe), milliseconds(name, *recipe)
            print(f"| {name} | {recipe[0]} | {own:.1f} | {own / uniform:.2f} |", flush=True)
        for encoder in SEQUENCE_ENCODERS:
            print(f"| uniform, {encoder} | softmax | {milliseconds('uniform', 'softmax', encoder):.1f} | |", flush=True)


if __name__ == "__main__":
    main()
