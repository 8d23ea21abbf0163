"""Which rank's calls stand for a metric in the table of costs."""

import pytest

from metricbench.audit.events import LogOpened, Origin, TimeSpent
from metricbench.audit.logs import RankLog, RecordedJob
from metricbench.audit.metrics import ScriptMetric, cost_of

METRIC = Origin("Accuracy", (), 0)


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ((5, 3.0, 1, 1.0), (5, 3.0, 1, 1.0)),
        ((0, 0.0, 1, 9.0), (4, 2.0, 1, 1.0)),
        ((5, 9.0, 0, 0.0), (4, 2.0, 1, 1.0)),
    ],
    ids=["slower", "only computes", "only updates"],
)
def test_it_is_the_slowest_rank_that_both_updates_and_computes(other, expected):
    ranks = {rank: RankLog(LogOpened(rank, 2, "", 0.0, []), cut_off=False) for rank in (0, 1)}
    ranks[0].add(TimeSpent(METRIC, (), 4, 2.0, 1, 1.0, 0.0))
    ranks[1].add(TimeSpent(METRIC, (), *other, 0.0))
    cost = cost_of(ScriptMetric("Accuracy", "eval.py:1", [(0, METRIC)]), [RecordedJob(2, ranks)], 100.0)
    assert (cost.updates, cost.update_seconds, cost.computes, cost.compute_seconds) == expected
