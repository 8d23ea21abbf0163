"""pytorch-msssim, whose SSIM is a function."""

from .library import Library


class PytorchMsssim(Library):
    name = "pytorch_msssim"
    distribution = "pytorch-msssim"
