"""SSIM in real ranks: its hard scenarios, the libraries' borders, and a user's own metric of that name."""

import re

import pytest
from torchmetrics.image import StructuralSimilarityIndexMeasure

import metricbench as mb
from tests.impls.kernels.cuda_cases import similar_images

pytestmark = pytest.mark.slow


def statuses(records):
    return {(verdict.scenario, verdict.status) for verdict in records.verdicts}


@pytest.mark.parametrize(("impl", "border"), [("module", "valid"), ("cpu-tensor", "reflect")])
def test_the_own_implementations_pass_the_scenarios_on_images(verify, impl, border):
    hard = ["offset", "shapes", "integers", "nan", "bools", "strided", "empty-rank"]
    assert statuses(verify("ssim", impl, hard, [2], border=border)) == {(name, "pass") for name in hard}


def test_float32_variances_fail_on_bright_flat_images_alone(verify):
    records = verify("ssim", "torchmetrics", ["even", "offset"], [1], border="reflect")
    assert statuses(records) == {("even", "pass"), ("offset", "wrong")}


@pytest.mark.parametrize(
    ("impl", "asked", "followed"), [("ignite", "valid", "reflect"), ("pytorch-msssim", "reflect", "valid")]
)
def test_the_other_border_is_a_difference_of_definition_and_not_of_merging(
    verify, run_script, tmp_path, impl, asked, followed
):
    records = verify("ssim", impl, ["even"], [2], border=asked)
    [verdict] = records.verdicts
    assert (verdict.status, verdict.distributed, verdict.cause) == (
        "wrong",
        False,
        "even: definition in ssim",
    )
    words = (
        rf'([\d.]+) is the value by another definition, border="{followed}"; border="{asked}" gives ([\d.]+)'
    )
    values = map(float, re.search(words, verdict.reason).groups())
    assert list(values) == pytest.approx([verdict.rank_values[0], verdict.expected], abs=1e-5)
    (tmp_path / "reproducer.pt").write_bytes(records.files[verdict.reproducer.replace(".py", ".pt")])
    code, output = run_script(records.files[verdict.reproducer].decode())
    assert code.startswith("FAILED")
    assert "expected" in output


def test_a_users_own_ssim_keeps_its_meaning(in_tmp_path):
    """Its default range is the spread of each batch and its images are mirrored, unlike the catalogue's."""
    batches = [[3 * one for one in similar_images(2, 1, 8, width)[1]] for width in (8, 9, 10)]
    mb.batches("ssim")(lambda: list(map(tuple, batches)))
    mb.implementation("ssim", name="mine")(lambda ctx: StructuralSimilarityIndexMeasure())
    run = mb.verify(metrics="ssim", scenarios="even", world_sizes=1, quiet=True)
    found = run.verdicts[["contender", "oracle", "status"]].to_numpy().tolist()
    assert found == [["mine", "one-process", "pass"]]


def test_a_users_own_reference_named_ssim_defines_it(in_tmp_path):
    @mb.metric("ssim", inputs="images")
    def one_less_error(preds, target):
        return 1 - abs(preds - target).mean()

    @mb.implementation("ssim", name="torchmetrics")
    def mine(ctx):
        from torchmetrics import MeanAbsoluteError

        return 1 - MeanAbsoluteError()

    run = mb.verify(metrics="ssim", scenarios="even", world_sizes=1, quiet=True)
    assert run.verdicts[["oracle", "status"]].to_numpy().tolist() == [["reference", "pass"]]
