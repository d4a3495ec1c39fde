from collections import Counter

import pytest
import torch

from recall_spark.models.skip_gram import SkipGram, draw_pairs, keep_chances

KEEP_ALL = torch.ones(20)


def pairs(windows, length, keep=KEEP_ALL, radius=1):
    return Counter(
        zip(*(part.tolist() for part in draw_pairs(torch.tensor(windows), length, keep, radius)), strict=True)
    )


def test_overlapping_windows_give_each_neighbour_once_and_never_padding():
    expected = Counter([(2, 3), (3, 4), (4, 5), (5, 6), (3, 2), (4, 3), (5, 4), (6, 5)])
    assert pairs([[0, 2, 3, 4], [3, 4, 5, 6]], length=2) == expected


def test_a_thinned_out_item_brings_its_neighbours_together():
    assert pairs([[2, 3, 4]], length=3, keep=torch.arange(20.0) != 3) == Counter([(2, 4), (4, 2)])
    chances = keep_chances(torch.tensor([1.0, 99, 900]), 1e-3)
    assert chances.tolist() == pytest.approx([1, (1 / 99) ** 0.5 + 1 / 99, 1 / 30 + 1 / 900])


def test_nearer_contexts_are_drawn_more_often():
    torch.manual_seed(0)
    drawn = pairs([[2, 3, 4, 5, 6]] * 4_000, length=5, radius=4)
    assert [drawn[2, other] / 4_000 for other in (3, 4, 5, 6)] == pytest.approx([1, 0.75, 0.5, 0.25], abs=0.03)


def test_scores_approach_the_shifted_log_ratio():
    torch.manual_seed(0)
    given = torch.tensor([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6], [0.3, 0.5, 0.2]])
    q, negatives, model = torch.tensor([0.5, 0.3, 0.2]), 2, SkipGram(5, 8)
    adam = torch.optim.SparseAdam(list(model.parameters()))
    for step in range(300):
        centres = torch.randint(3, (2_000,))
        drawn = torch.multinomial(q, 2_000 * negatives, replacement=True).view(-1, negatives)
        model(centres + 2, torch.multinomial(given[centres], 1)[:, 0] + 2, drawn + 2).backward()
        adam.param_groups[0]["lr"] = 0.03 * (1 - step / 300)
        adam.step()
        adam.zero_grad()
    scores = model.centres.weight[2:] @ model.contexts.weight[2:].T
    torch.testing.assert_close(scores, (given / (negatives * q)).log(), atol=0.06, rtol=0)
