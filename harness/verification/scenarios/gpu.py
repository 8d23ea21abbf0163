"""Scenarios on faults that a job on CPUs does not have. They apply to implementations that offer `cuda`."""

from .builder import Builders, ScenarioContext


def busy_device(context: ScenarioContext) -> Builders:
    """Inputs that the stream is still writing. A first update may wait by chance, as it allocates memory."""
    yield context.builder(mode="on_busy_device").update().update().update().compute()


def nccl_rules(context: ScenarioContext) -> Builders:
    """Collectives that refuse what NCCL does. A rank without batches cannot take its device from one."""
    if context.world_size > 1:
        for builder in (context.builder().epoch(), context.builder().only(0).compute()):
            builder.nccl_rules = True
            yield builder
