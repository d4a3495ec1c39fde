"""All that a rank needs to know. It travels to the executors, so the driver builds it without PyTorch."""

import math
from dataclasses import dataclass

from upath import UPath

from recall_spark.config.settings import Settings
from recall_spark.tables.layout import DatasetFolder, RunFolder, WindowsFolder
from recall_spark.tables.manifests import Architecture, Dataset, Segment, WindowTables

WARM_UP_SHARE = 0.05
# Every window brings a whole history, however short it is.
MOST_BATCH_GROWTH = 4


@dataclass(frozen=True)
class Phase:
    segment: Segment
    epochs: int
    steps_per_epoch: int
    peak: float = 1

    def rate_scale(self, epoch: int, step: int) -> float:
        """A linear rise, then a linear fall to zero."""
        total, done = self.epochs * self.steps_per_epoch, epoch * self.steps_per_epoch + step
        return self.peak * min((done + 1) / (WARM_UP_SHARE * total), (total - done) / ((1 - WARM_UP_SHARE) * total), 1)


@dataclass(frozen=True)
class Plan:
    recipe: Settings
    dataset: Dataset
    rows: dict[Segment, int]
    data: DatasetFolder
    windows: WindowsFolder
    run: RunFolder
    warm_start: RunFolder | None
    arrivals: UPath | None = None

    @classmethod
    def of(
        cls,
        recipe: Settings,
        data: DatasetFolder,
        windows: WindowsFolder,
        run: RunFolder,
        warm_start: RunFolder | None = None,
        folds: bool = True,
        arrivals: UPath | None = None,
    ) -> "Plan":
        """Without folds, training ends with the measured model, which has met the training events alone."""
        rows = {
            segment: count
            for segment, count in WindowTables.read(windows.root).rows.items()
            if folds or segment == "train"
        }
        return cls(recipe, Dataset.read(data.root), rows, data, windows, run, warm_start, arrivals)

    @property
    def architecture(self) -> Architecture:
        return self.dataset.architecture(self.recipe.model)

    @property
    def saved(self) -> dict[Segment, UPath]:
        """Where the model goes once it has met each segment."""
        if "test" not in self.rows:
            return {"train": self.run.measured}
        return {"validation": self.run.measured, "test": self.run.model}

    def batch(self, segment: Segment) -> int:
        """Windows a step. Shorter ones come in greater numbers."""
        windows, batch = self.recipe.windows, self.recipe.train.batch
        assert batch
        return batch * min(windows.length_in("train") // windows.length_in(segment), MOST_BATCH_GROWTH)

    def phase(self, segment: Segment) -> Phase:
        train = self.recipe.train
        assert train.epochs and train.final_rate
        epochs, peak = (train.epochs, 1.0) if segment == "train" else (train.final_epochs, train.final_rate)
        steps = math.ceil(self.rows.get(segment, 0) / self.batch(segment))
        return Phase(segment, epochs if steps else 0, steps, peak)
