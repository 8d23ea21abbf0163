"""pytorch-msssim, whose SSIM is a function. Its only metric class is the shipped adapter."""

from types import MappingProxyType

from .library import Library


class PytorchMsssim(Library):
    name = "pytorch_msssim"
    distribution = "pytorch-msssim"
    packages = ("metricbench.impls.libraries.pytorch_msssim_all",)
    unsupported_on = MappingProxyType(
        {
            "horovod": "pytorch-msssim merges no ranks itself, "
            "and its adapter does so only through torch.distributed"
        }
    )
