"""Prepares MovieLens-1M and trains one epoch of torch-rechub's DSSM. Runs in torch-rechub's own environment.

Prints one JSON object. Imports are not counted.
"""

import json
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models.matching import DSSM
from torch_rechub.trainers import MatchTrainer
from torch_rechub.utils.data import MatchDataGenerator
from torch_rechub.utils.match import gen_model_input, generate_seq_feature_match

USER, ITEM = ["user_id", "gender", "age", "occupation", "zip"], ["item_id", "genre"]
HISTORY, NEGATIVES, LOG_DISTRIBUTION, WIDTH, BATCH = 20, 2, 2, 8, 4_096


def prepare(folder):
    # pandas' fast reader takes a separator of one character.
    ratings = pd.read_csv(folder / "ratings.dat", sep=":", usecols=[0, 2, 6], names=["user_id", "item_id", "time"])
    options = {"sep": "::", "engine": "python", "encoding": "latin-1"}
    users = pd.read_csv(folder / "users.dat", names=USER, **options)
    items = pd.read_csv(folder / "movies.dat", names=["item_id", "title", "genre"], **options)
    events = ratings.merge(users).merge(items.assign(genre=items.genre.str.split("|").str[0])[ITEM])
    events = events.assign(**{name: pd.factorize(events[name])[0] + 1 for name in USER + ITEM})
    profiles = events[USER].drop_duplicates("user_id"), "user_id", events[ITEM].drop_duplicates("item_id"), "item_id"
    tables = generate_seq_feature_match(
        events, "user_id", "item_id", "time", sample_method=LOG_DISTRIBUTION, neg_ratio=NEGATIVES
    )
    return events, *(gen_model_input(table, *profiles, seq_max_len=HISTORY) for table in tables)


def train(events, training, test):
    user, item = ([SparseFeature(name, events[name].max() + 1, WIDTH) for name in names] for names in (USER, ITEM))
    history = SequenceFeature("hist_item_id", events.item_id.max() + 1, WIDTH, "mean", shared_with="item_id")
    tower = {"dims": [128, 64], "activation": "prelu"}
    model = DSSM([*user, history], item, tower, tower, temperature=0.02)
    batches, *_ = MatchDataGenerator(training, training["label"]).generate_dataloader(test, test, BATCH, num_workers=2)
    MatchTrainer(model, optimizer_params={"lr": 1e-3, "weight_decay": 1e-5}).train_one_epoch(batches)


def main(folder):
    with redirect_stdout(sys.stderr):
        began = time.monotonic()
        events, training, test = prepare(Path(folder))
        prepared = time.monotonic()
        train(events, training, test)
    print(json.dumps({"events": len(events), "prepare": prepared - began, "epoch": time.monotonic() - prepared}))


if __name__ == "__main__":
    main(sys.argv[1])
