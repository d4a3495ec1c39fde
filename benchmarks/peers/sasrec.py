"""Trains RecTools' SASRec on MovieLens-1M until it reaches a Hit@100. Runs in RecTools' own environment.

Prints one JSON object. The time spent scoring between epochs is not counted.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

LENGTH = 100
MOST_EPOCHS = 30


class StopAtTarget(Callback):
    def __init__(self, model, histories, targets, goal):
        self.model, self.histories, self.targets, self.goal = model, histories, targets, goal
        self.seconds, self.curve = 0.0, []

    def __deepcopy__(self, memo):
        return self  # RecTools copies the trainer, and the figures must come back.

    def on_train_epoch_start(self, trainer, module):
        self.began = time.monotonic()

    def on_train_epoch_end(self, trainer, module):
        self.seconds += time.monotonic() - self.began
        self.curve.append({"seconds": self.seconds, **self.score(module.torch_model.eval())})
        module.torch_model.train()
        print(self.curve[-1], file=sys.stderr, flush=True)
        trainer.should_stop = self.curve[-1]["hit_at_100"] >= self.goal

    @torch.no_grad()
    def score(self, network):
        numbers = self.model.data_preparator.item_id_map.to_internal.to_dict()
        sessions = np.zeros((len(self.histories), LENGTH), np.int64)
        seen = np.zeros((len(self.histories), len(numbers)), bool)
        for row, history in enumerate(self.histories):
            known = [numbers[item] for item in history if item in numbers]
            sessions[row, -min(len(known), LENGTH) :] = known[-LENGTH:]
            seen[row, [0, *known]] = True
        items = network.item_model.get_all_embeddings()
        users = [network.encode_sessions({"x": part}, items)[:, -1] for part in torch.tensor(sessions).split(256)]
        top = (torch.cat(users) @ items.T).masked_fill(torch.tensor(seen), -np.inf).topk(100).indices.numpy()
        hits = top == np.array([numbers.get(item, -1) for item in self.targets])[:, None]
        return {f"hit_at_{k}": float(hits[:, :k].any(1).mean()) for k in (10, 100)}


def main(ratings, goal):
    seed_everything(0, verbose=False)
    events = pd.read_csv(ratings, sep=":", header=None, usecols=[0, 2, 6], names=[Columns.User, Columns.Item, "time"])
    events = events.sort_values([Columns.User, "time"], kind="stable", ignore_index=True)
    # Distinct times keep the file's order of tied events.
    events = events.assign(**{Columns.Datetime: pd.to_datetime(events.index, unit="s"), Columns.Weight: 1.0})
    is_last = ~events.duplicated(Columns.User, keep="last")
    training = events[~is_last].drop(columns="time")

    def trainer():
        quiet = {"enable_checkpointing": False, "enable_model_summary": False, "enable_progress_bar": False}
        return Trainer(max_epochs=MOST_EPOCHS, callbacks=[stop], logger=False, accelerator="cpu", **quiet)

    histories = training.groupby(Columns.User)[Columns.Item].agg(list).tolist()
    stop = StopAtTarget(None, histories, events[is_last][Columns.Item].tolist(), goal)
    stop.model = SASRecModel(
        n_blocks=2,
        n_heads=2,
        n_factors=64,
        session_max_len=LENGTH,
        loss="softmax",
        batch_size=64,
        lr=3e-3,
        dropout_rate=0.2,
        get_trainer_func=trainer,
    )
    stop.model.fit(Dataset.construct(training))
    print(json.dumps({"epochs": len(stop.curve), **stop.curve[-1]}))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
