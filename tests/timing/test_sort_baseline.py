import numpy as np
import torch

from metricbench.timing import sort_baseline


def test_it_sorts_each_column_of_a_whole_round_in_compute_and_changes_no_input(monkeypatch):
    results, sort = [], np.sort
    monkeypatch.setattr(np, "sort", lambda scores: results.append(sort(scores)))
    batch = torch.tensor([[3, 1], [2, 4]]).bfloat16(), torch.zeros(2)
    baseline = sort_baseline.PlainSort([batch, batch])
    baseline.update(*batch)
    assert not results
    baseline.compute()
    assert [one.tolist() for one in results] == [[[2, 2, 3, 3], [1, 1, 4, 4]]]
    assert batch[0].tolist() == [[3, 1], [2, 4]]
