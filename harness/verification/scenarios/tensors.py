"""Scenarios on the tensors that carry the rows: their type, their memory and the mode they arrive in."""

from .builder import Builders, ScenarioContext

_PAST_HALF = 4099
"""A number of rows that neither float16 nor bfloat16 can hold."""


def float16(context: ScenarioContext) -> Builders:
    """Inputs in float16, whose terms all fit that type and whose sums and counts do not."""
    return _half(context, "float16")


def bfloat16(context: ScenarioContext) -> Builders:
    """Inputs in bfloat16, with small batches after a large one, which a sum in that type would drop."""
    return _half(context, "bfloat16")


def float64(context: ScenarioContext) -> Builders:
    """Inputs in float64."""
    yield context.builder(dtype="float64").epoch()


def reused_buffer(context: ScenarioContext) -> Builders:
    """Every batch in the same tensors, which are overwritten after each update."""
    yield context.builder(mode="reused").update().epoch()


def strided(context: ScenarioContext) -> Builders:
    """Views: every second element, column by column, and off the storage's alignment."""
    for mode in ("strided", "transposed", "unaligned"):
        yield context.builder(mode=mode).update(33).update(33).compute()


def requires_grad(context: ScenarioContext) -> Builders:
    """Inputs that are part of an autograd graph, which must not be kept alive."""
    yield context.builder(mode="with_grad").epoch()


def inference_mode(context: ScenarioContext) -> Builders:
    """Updates under `torch.inference_mode()`, and the compute after it."""
    yield context.builder(mode="in_inference_mode").epoch()


def autocast(context: ScenarioContext) -> Builders:
    """Updates under `torch.autocast`, which turns a product of matrices into half precision."""
    yield context.builder(mode="under_autocast").update().update(_PAST_HALF).compute()


def _half(context: ScenarioContext, dtype: str) -> Builders:
    builder = context.builder(context.change("exact-in-half"), dtype=dtype)
    yield builder.update(_PAST_HALF).update(9, times=40).compute()
