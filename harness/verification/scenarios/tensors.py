"""Scenarios on the tensors that carry the rows: their type, memory and device, and the mode they come in."""

from .builder import Builders, ScenarioContext, scenario

_PAST_HALF = 4099
"""A number of rows that neither float16 nor bfloat16 can hold."""


@scenario(quick=True, redealt=False, on_tensors=True)
def float16(context: ScenarioContext) -> Builders:
    """The inputs are in float16, which is too narrow for their sums and counts."""
    return _half(context, "float16")


@scenario(redealt=False, on_tensors=True)
def bfloat16(context: ScenarioContext) -> Builders:
    """The inputs are in bfloat16. Small batches follow a large one, and a sum in that type drops them."""
    return _half(context, "bfloat16")


@scenario(redealt=False, on_tensors=True)
def float64(context: ScenarioContext) -> Builders:
    """The inputs are in float64."""
    yield context.builder(dtype="float64").epoch()


@scenario(redealt=False, on_tensors=True)
def reused_buffer(context: ScenarioContext) -> Builders:
    """Every batch comes in the same tensors, which are overwritten after each update."""
    yield context.builder(mode="reused").update().epoch()


@scenario(redealt=False, on_tensors=True)
def strided(context: ScenarioContext) -> Builders:
    """The inputs are views: of every second element, transposed, or not aligned in memory."""
    for mode in ("strided", "transposed", "unaligned"):
        yield context.builder(mode=mode).update(33).update(33).compute()


@scenario(redealt=False, on_tensors=True)
def requires_grad(context: ScenarioContext) -> Builders:
    """The inputs are part of an autograd graph, which the metric must not keep alive."""
    yield context.builder(mode="with_grad").epoch()


@scenario(redealt=False)
def inference_mode(context: ScenarioContext) -> Builders:
    """update() runs under `torch.inference_mode()`, and compute() outside it."""
    yield context.builder(mode="in_inference_mode").epoch()


@scenario(redealt=False, on_tensors=True)
def autocast(context: ScenarioContext) -> Builders:
    """update() runs under `torch.autocast`, which multiplies matrices in half precision."""
    yield context.builder(mode="under_autocast").update().update(_PAST_HALF).compute()


def _half(context: ScenarioContext, dtype: str) -> Builders:
    builder = context.builder(context.change("exact-in-half"), dtype=dtype)
    yield builder.update(_PAST_HALF).update(9, times=40).compute()


@scenario(redealt=False, on_tensors=True)
def busy_device(context: ScenarioContext) -> Builders:
    """The GPU is still writing the inputs when update() is called, as after a model's forward pass."""
    yield context.builder(mode="on_busy_device").update().update().update().compute()


@scenario(redealt=False)
def nccl_rules(context: ScenarioContext) -> Builders:
    """Collectives refuse every tensor that NCCL refuses, also on a rank that has had no batch."""
    if context.world_size > 1:
        yield context.builder().epoch().under("nccl-rules")
        yield context.builder().only(0).compute().under("nccl-rules")
