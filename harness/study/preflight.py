"""Tries each size of group before a study, so that a broken NCCL set-up is blamed on no implementation."""

from ..errors import MachineFault
from ..launch import JobFailed, Launcher
from .plan import Plan

_ADVICE = (
    "No implementation was run. Set NCCL_DEBUG=INFO to see more. Common causes are a small /dev/shm (raise "
    "docker's --shm-size), faulty peer-to-peer transfers (try NCCL_P2P_DISABLE=1), and a GPU that admits "
    "only one process"
)


def try_groups(launcher: Launcher, plan: Plan) -> None:
    """Raise `MachineFault` unless plain collectives work at every world size of the plan."""
    if not launcher.backend.starts_slowly:
        return
    from .smoke_tests import try_collectives  # Imports torch.

    sizes = {*plan.world_sizes, *(case.world_size for case in plan.cases), plan.extra_size or 1}
    for size in sorted(sizes - {1}):
        try:
            launcher.replace(prepare=None).run(size, try_collectives)
        except (JobFailed, MachineFault) as error:
            reason = error.failure.reason if isinstance(error, JobFailed) else error
            raise MachineFault(f"collectives fail at {size} ranks: {reason}. {_ADVICE}") from None
