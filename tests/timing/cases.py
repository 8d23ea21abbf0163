from pathlib import Path

from metricbench.timing import time_cases, verify_cases
from tests.records import make_case

PLANTED = Path(__file__).with_name("planted.py")


def mse_case(*impls, metric="mse", **fields):
    return make_case(metric, impls, **{"launches": 1, "rounds": 2} | fields)


def live_case(workload, *impls, **fields):
    unused = {"distinct_batches": None, "dtype": None}
    return mse_case(*impls, workload=workload, **unused | {"model": "small", "batch_size": 8} | fields)


def verify_alone(launcher, cases, contender):
    alone = [case.model_copy(update={"contenders": (contender,)}) for case in cases]
    return verify_cases(launcher, alone, lambda text: None)


def timed(launcher, *cases):
    """The records, and the verdicts by contender."""
    records = time_cases(launcher, cases, lambda text: None)
    return records, {verdict.contender: verdict for verdict in records.verdicts}


def statuses(verdicts):
    return {label: verdict.status for label, verdict in verdicts.items()}
