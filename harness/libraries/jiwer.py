"""jiwer, whose error rates are functions. Its only metric class is the shipped adapter."""

from types import MappingProxyType

from .library import Library


class Jiwer(Library):
    name = distribution = "jiwer"
    packages = ("metricbench.impls.libraries.jiwer_all",)
    unsupported_on = MappingProxyType(
        {"horovod": "jiwer merges no ranks itself, and its adapter does so only through torch.distributed"}
    )
