"""Runs a function that was registered with `@mb.batches`, in a rank."""

from ..errors import Unsupported, UsageError
from ..inputs.own import OwnBatches
from ..inputs.tensors import seed_everything
from .registry import REGISTRY


def load_batches(metric: str, seed: int) -> OwnBatches:
    """Return the metric's batches, which are the same in every rank. Raise `UsageError` or `Unsupported`."""
    source = REGISTRY.batches[metric]
    seed_everything(seed)
    try:
        return OwnBatches.collect(source.load(), split=source.split)
    except Unsupported:
        raise
    except Exception as error:
        cause = error if isinstance(error, UsageError) else f"their function raised {error!r}"
        raise UsageError(f'the batches of "{metric}": {cause}') from error
