"""What the harness knows about each library of metrics: one module a library, and one table of them.

    library_of(made).adapter    # how to give that object reset(), update() and compute()

To add a library, write a subclass of `Library` and name it in `LIBRARIES`. Every process of an audited script
imports this package, so its modules import their library, and torch, inside functions only.
"""

from .ignite import Ignite
from .jiwer import Jiwer
from .library import KnownFault, Library, Logger, Watched
from .lightning import Lightning
from .pytorch_msssim import PytorchMsssim
from .scikit_learn import ScikitLearn
from .tensorboard import TensorBoard
from .torcheval import Torcheval
from .torchmetrics import Torchmetrics
from .transformers import Transformers

__all__ = ["LIBRARIES", "KnownFault", "Library", "Logger", "Watched", "library_of"]

LIBRARIES: tuple[Library, ...] = (
    Ignite(),
    Torcheval(),
    Torchmetrics(),
    Lightning(),
    Transformers(),
    TensorBoard(),
    ScikitLearn(),
    Jiwer(),
    PytorchMsssim(),
)
_NO_LIBRARY = Library()


def library_of(made: object) -> Library:
    """Return the first library of which `made` has a base class, or else a `Library` that changes nothing."""
    modules = {base.__module__ for base in type(made).__mro__}
    packages = modules | {module.partition(".")[0] for module in modules}
    return next((one for one in LIBRARIES if not packages.isdisjoint(one.packages)), _NO_LIBRARY)
