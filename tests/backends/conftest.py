import pytest


@pytest.fixture(scope="module")
def xla_on_the_cpu():
    """These flags make XLA compile four times as fast, and compiling is nearly all that the tests do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PJRT_DEVICE", "CPU")
        patch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false")
        yield
