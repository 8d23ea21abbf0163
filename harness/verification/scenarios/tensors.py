"""Scenarios on the tensors that carry the rows: their type, memory and device, and the mode they come in."""

from .builder import Builders, ScenarioContext, scenario

_PAST_HALF = 4099
"""A number of rows that neither float16 nor bfloat16 can hold."""


@scenario(quick=True, redealt=False, on_tensors=True)
def float16(context: ScenarioContext) -> Builders:
    """Inputs in float16, whose terms all fit that type and whose sums and counts do not."""
    return _half(context, "float16")


@scenario(redealt=False, on_tensors=True)
def bfloat16(context: ScenarioContext) -> Builders:
    """Inputs in bfloat16, with small batches after a large one, which a sum in that type would drop."""
    return _half(context, "bfloat16")


@scenario(redealt=False, on_tensors=True)
def float64(context: ScenarioContext) -> Builders:
    """Inputs in float64."""
    yield context.builder(dtype="float64").epoch()


@scenario(redealt=False, on_tensors=True)
def reused_buffer(context: ScenarioContext) -> Builders:
    """Every batch in the same tensors, which are overwritten after each update."""
    yield context.builder(mode="reused").update().epoch()


@scenario(redealt=False, on_tensors=True)
def strided(context: ScenarioContext) -> Builders:
    """Views: every second element, column by column, and off the storage's alignment."""
    for mode in ("strided", "transposed", "unaligned"):
        yield context.builder(mode=mode).update(33).update(33).compute()


@scenario(redealt=False, on_tensors=True)
def requires_grad(context: ScenarioContext) -> Builders:
    """Inputs that are part of an autograd graph, which must not be kept alive."""
    yield context.builder(mode="with_grad").epoch()


@scenario(redealt=False)
def inference_mode(context: ScenarioContext) -> Builders:
    """Updates under `torch.inference_mode()`, and the compute after it."""
    yield context.builder(mode="in_inference_mode").epoch()


@scenario(redealt=False, on_tensors=True)
def autocast(context: ScenarioContext) -> Builders:
    """Updates under `torch.autocast`, which turns a product of matrices into half precision."""
    yield context.builder(mode="under_autocast").update().update(_PAST_HALF).compute()


def _half(context: ScenarioContext, dtype: str) -> Builders:
    builder = context.builder(context.change("exact-in-half"), dtype=dtype)
    yield builder.update(_PAST_HALF).update(9, times=40).compute()


@scenario(redealt=False, on_tensors=True)
def busy_device(context: ScenarioContext) -> Builders:
    """Inputs that the stream is still writing. A first update may wait by chance, as it allocates memory."""
    yield context.builder(mode="on_busy_device").update().update().update().compute()


@scenario(redealt=False)
def nccl_rules(context: ScenarioContext) -> Builders:
    """Collectives that refuse what NCCL does. A rank without batches cannot take its device from one."""
    if context.world_size > 1:
        yield context.builder().epoch().under("nccl-rules")
        yield context.builder().only(0).compute().under("nccl-rules")
