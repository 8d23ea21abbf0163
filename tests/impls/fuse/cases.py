"""Draws torchmetrics objects and batches, and holds a fused object to a plain one."""

import math
import random
import warnings
from functools import partial
from typing import NamedTuple

import torch
from torchmetrics import classification, image, regression, text

import metricbench as mb

STAT_SCORES = "StatScores Accuracy Precision Recall F1Score FBetaScore Specificity HammingDistance"
STAT_SCORES += " NegativePredictiveValue"
MATRICES = "ConfusionMatrix JaccardIndex MatthewsCorrCoef CohenKappa"
CURVES = "PrecisionRecallCurve ROC AUROC AveragePrecision RecallAtFixedPrecision"
CLASSIFIERS = [
    task + name
    for task in ("Binary", "Multiclass", "Multilabel")
    for name in f"{STAT_SCORES} {MATRICES} {CURVES}".split()
    if hasattr(classification, task + name)
]
SSIM = "StructuralSimilarityIndexMeasure"
SUMS = {
    "MeanSquaredError": regression.MeanSquaredError,
    "MeanAbsoluteError": regression.MeanAbsoluteError,
    "R2Score": regression.R2Score,
    "PeakSignalNoiseRatio": image.PeakSignalNoiseRatio,
    "Perplexity": text.Perplexity,
    SSIM: image.StructuralSimilarityIndexMeasure,
}
NAMES = [*CLASSIFIERS, *SUMS]
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
IGNORED = [None, None, None, -1, -100, 0, 1, 255]
THRESHOLDS = [0.5, 0.5, 0.3, 0.1, 0.75, 0.0, 1.0]


class Case(NamedTuple):
    name: str
    options: dict

    def make(self):
        options = {key: one.clone() if torch.is_tensor(one) else one for key, one in self.options.items()}
        return (SUMS.get(self.name) or getattr(classification, self.name))(**options)


def draw_case(name, rng):
    pick = rng.choice
    if name in SUMS:
        options = {
            "MeanSquaredError": {"squared": pick([True, False])},
            "MeanAbsoluteError": {},
            "R2Score": {"adjusted": pick([0, 0, 3]), "multioutput": pick(["uniform_average", "raw_values"])},
            "PeakSignalNoiseRatio": {"data_range": pick([1.0, 255.0, (0.0, 1.0)]), "base": pick([10.0, 2.0])},
            "Perplexity": {"ignore_index": pick(IGNORED)},
            SSIM: {
                "data_range": pick([None, 1.0, 255, (0.0, 1.0)]),
                "reduction": pick(["elementwise_mean", "sum"]),
                "k2": pick([0.03, 0.4]),
            },
        }
        return Case(name, options[name])
    task = next(one for one in ("Binary", "Multiclass", "Multilabel") if name.startswith(one))
    kind, options = (
        name.removeprefix(task),
        {"ignore_index": pick(IGNORED), "validate_args": rng.random() < 0.7},
    )
    if task != "Binary":
        options["num_classes" if task == "Multiclass" else "num_labels"] = pick([2, 3, 5, 9, 70])
    if kind in CURVES.split():
        options["thresholds"] = pick([2, 5, 11, [0.9, 0.1, 0.5, 0.5], torch.tensor([0.3, 0.0, 1.0]).double()])
        return Case(name, options | ({"min_precision": 0.5} if kind == "RecallAtFixedPrecision" else {}))
    if task != "Multiclass":
        options["threshold"] = pick(THRESHOLDS)
    if task != "Binary" and (kind in STAT_SCORES.split() or kind == "JaccardIndex"):
        options["average"] = pick(["micro", "macro", "weighted", "none", None])
    if task == "Multiclass" and kind in STAT_SCORES.split():
        options["top_k"] = pick([1, 1, 1, 2, options["num_classes"]])
    return Case(name, options | ({"beta": 2.0} if kind == "FBetaScore" else {}))


def draw_batch(case, rng, odd):
    """Draw (preds, target). An `odd` batch may have any type, any layout, and values that are refused."""
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    name, options, pick = case.name, case.options, rng.choice
    rows, pixels = pick([2, 7, 40] + [1, 0] * odd), pick([(), (), (), (1,), (3,), (2, 5)])
    classes = options.get("num_classes") or options.get("num_labels") or pick([2, 7, 40])

    def scores(*shape):
        values = torch.rand(shape, generator=generator)
        style = pick(["probabilities", "logits", "ties", "on edges", "one logit"])
        if style == "logits":
            values = 8 * values - 4
        elif style in ("ties", "on edges"):
            values = (values * 10).round() / 10
        if style == "on edges":
            values = values.nextafter(torch.randn(shape, generator=generator).sign()).clamp(0, 1)
        if style == "one logit" and values.numel():
            values.view(-1)[0] = 1.5
        return values

    def labels(count, *shape, ignored=None):
        values = torch.randint(count, shape, generator=generator)
        if ignored is not None:
            values.view(-1)[:: pick([1, 2, 3, 50]) if odd else 3] = ignored
        return values

    ignored = options.get("ignore_index")
    takes_labels = "thresholds" not in options and options.get("top_k", 1) == 1 and rng.random() < 0.3
    if name == "Perplexity":
        preds, target = scores(rows, 3, classes), labels(classes, rows, 3, ignored=ignored)
        preds *= pick([1, 1, 100]) if odd else 1
    elif name in SUMS:
        shape = (max(rows, 7 * (not odd)), *(pixels if odd or name != "R2Score" else pick([(), (1,)])))
        images = (min(rows, 3), pick([1, 3]), pick([6, 13] + [5] * odd), 9) if name == SSIM else None
        shape = images or shape
        preds, target = (torch.randn(shape, generator=generator) for _ in range(2))
        target += pick([0, 0, 1000]) if odd else 0
    elif name.startswith("Multiclass"):
        pixels = () if options.get("top_k", 1) > 1 and not odd else pixels
        target = labels(classes, rows, *pixels, ignored=ignored)
        preds = labels(classes, rows, *pixels) if takes_labels else scores(rows, classes, *pixels)
    else:
        shape = (rows, classes, *pixels) if name.startswith("Multilabel") else (rows, *pixels)
        preds, target = (
            labels(2, *shape) if takes_labels else scores(*shape),
            labels(2, *shape, ignored=ignored),
        )
    batch = [preds, target]
    for _ in range(pick([1, 1, 2]) if odd else 0):
        side = pick([0, 1])
        batch[side] = _spoil(batch[side], classes, rng)
    return tuple(batch)


def _spoil(tensor, classes, rng):
    pick = rng.choice
    way = pick(["type", "type", "type", "any type", "value", "value", "shape", "layout", "gradient"])
    tensor = tensor.detach()
    if way == "type":
        return tensor.to(pick(FLOATS if tensor.is_floating_point() else INTEGERS))
    if way == "any type":
        return tensor.to(pick(FLOATS + INTEGERS))
    if way == "value" and tensor.numel():
        special = (
            [math.nan, math.inf, -math.inf, -0.0, 0.5] if tensor.is_floating_point() else [-1, 2, classes]
        )
        tensor = tensor.clone(memory_format=torch.contiguous_format)
        tensor.view(-1)[pick([0, rng.randrange(tensor.numel())])] = pick(special)
    if way == "shape" and tensor.ndim:
        return pick([tensor.unsqueeze(1), tensor[1:], tensor.flatten(), tensor[..., :1], tensor.sum()])
    if way == "layout" and tensor.ndim:
        gaps = torch.stack([tensor, tensor], -1)[..., 0]
        return pick(
            [gaps, tensor.transpose(0, -1).contiguous().transpose(0, -1), tensor[:1].expand_as(tensor)]
        )
    return tensor.clone().requires_grad_(way == "gradient" and tensor.is_floating_point())


def outcome(call, *inputs, **named):
    """Return what a call gives or raises, and its warnings."""
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        warnings.simplefilter(
            "ignore", ResourceWarning
        )  # The garbage of other tests gives these at any time.
        try:
            result = call(*inputs, **named)
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
    return result, [str(one.message) for one in warned]


def assert_same(found, expected, where="", rounding=0.0):
    """Tensors must be equal, or within a relative `rounding` if they are floats."""
    assert type(found) is type(expected), (where, found, expected)
    if isinstance(expected, dict):
        assert list(found) == list(expected), where
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other, where, rounding)
    elif torch.is_tensor(expected):
        assert found.requires_grad == expected.requires_grad, where
        if (found.dtype, found.device) == (expected.dtype, expected.device) and torch.equal(found, expected):
            return
        close = {"rtol": rounding, "atol": rounding, "equal_nan": True}
        torch.testing.assert_close(found, expected, **close, msg=lambda text: f"{where}: {text}")
    else:
        assert found == expected, where


def assert_same_object(fused, plain, where="", rounding=0.0):
    flags = ({key: one for key, one in vars(each).items() if isinstance(one, int)} for each in (fused, plain))
    assert next(flags) == next(flags), where
    assert (fused._computed is None) == (plain._computed is None), where
    assert_same(fused.metric_state, plain.metric_state, where, rounding)


def play(name, seed, *, odd, device="cpu", steps=8):
    """Take a fused and a plain object through the same calls, and compare them after each."""
    rng = random.Random(f"{name} {seed}")
    case = draw_case(name, rng)
    plain, fused = case.make().to(device), mb.fuse(case.make(), strict=True).to(device)
    rounding = 2e-5 if name in SUMS else 0.0
    for step in range(steps):
        batch = [one.to(device) for one in draw_batch(case, rng, odd and rng.random() < 0.7)]
        call = rng.choice(["update"] * 4 + ["keywords", "forward", "forward", "compute", "reset", "setting"])
        where = f"{call} at step {step} of seed {seed}, {case}, {[(one.dtype, one.shape) for one in batch]}"
        if call == "setting":
            if key := rng.choice(
                [one for one in ("threshold", "ignore_index") if one in case.options] or [None]
            ):
                case.options[key] = rng.choice(THRESHOLDS if key == "threshold" else IGNORED)
                for metric in (plain, fused):
                    setattr(metric, key, case.options[key])
            continue
        held = plain.metric_state, fused.metric_state
        expected, found = (outcome(_call(metric, call, batch)) for metric in (plain, fused))
        assert_same(found, expected, where, rounding * 10)
        assert_same_object(fused, plain, where, rounding)
        # Whoever still holds a state sees it change under both objects, or under neither.
        assert_same(held[1], held[0], where, rounding)


def _call(metric, call, batch):
    if call == "keywords":
        return partial(metric.update, batch[0], target=batch[1])
    if call in ("update", "forward"):
        return partial(metric.update if call == "update" else metric, *batch)
    return getattr(metric, call)
