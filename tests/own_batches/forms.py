"""A plug-in with batches of many forms, and for each form a sound metric and faulty ones."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
import torchmetrics
from torch.nn.functional import cross_entropy

import metricbench as mb


class Ratio:
    """Sound: `terms` gives a batch's numerator and denominator, and the ranks' sums are added."""

    def __init__(self, ctx):
        self.ctx = ctx
        self.reset()

    def reset(self):
        self.sums = torch.zeros(2, dtype=torch.float64, device=self.ctx.device)

    @torch.no_grad()
    def update(self, *inputs, **named):
        self.add(*map(float, self.terms(*inputs, **named)))

    def add(self, total, count):
        self.sums += self.sums.new_tensor([total, count])

    def merged(self, values):
        if self.ctx.world_size > 1:
            dist.all_reduce(values, group=self.ctx.group)
        return values

    def compute(self):
        total, count = self.merged(self.sums.clone())
        return total / count


class NeverMerges(Ratio):
    def merged(self, values):
        return values


class MeanOfRanks(Ratio):
    def compute(self):
        return self.merged(self.sums[0] / self.sums[1]) / self.ctx.world_size


class MeanOfBatches(Ratio):
    def add(self, total, count):
        super().add(*((total / count, 1) if count else (0, 0)))


KINDS = {
    "sound": Ratio,
    "never-merges": NeverMerges,
    "mean-of-ranks": MeanOfRanks,
    "mean-of-batches": MeanOfBatches,
}


def form(name, batches, terms, kinds=KINDS, **options):
    mb.batches(name, **options)(batches)
    for impl in kinds:
        made = type(impl, (KINDS[impl],), {"terms": staticmethod(terms)})
        mb.implementation(name, name=impl, subgroups=True)(made)


def word_errors(said, meant):
    pairs = [
        (a, b)
        for one, other in zip(said, meant, strict=True)
        for a, b in zip(one.split(), other.split(), strict=True)
    ]
    return sum(a != b for a, b in pairs), len(pairs)


def sentences():
    return [
        (["a b c", "d", "e f"], ["a b x", "d", "e f"]),
        (["naïve 'one'", "two words here now"], ["x y", "two x y z"]),
        (["p", "q r", "s t u", "v"], ["p", "q r", "s x u", "w"]),
    ]


form("strings", sentences, word_errors)


def weighted():
    return [{"values": torch.rand(6) + 2 * n, "weights": torch.rand(6) + n, "scale": 2.0} for n in range(4)]


form(
    "keywords",
    weighted,
    lambda *, weights, values, scale: (scale * values.double() @ weights.double(), weights.double().sum()),
)


def images():
    def image(boxes, size):
        return {
            "boxes": torch.rand(boxes, 4) * size,
            "labels": torch.randint(3, (boxes,)),
            "id": f"image {size}",
        }

    return [[image((n + i) % 4, 1 + 3 * n + i) for i in range(4)] for n in range(3)]


form(
    "boxes",
    images,
    lambda found: (
        sum(one["boxes"].double().sum() for one in found),
        sum(1 + len(one["labels"]) for one in found),
    ),
)


def maps():
    masks = [torch.randint(3, (3, 8, 8), dtype=torch.uint8) for _ in range(4)]
    for mask in masks:
        mask[:, 0] = 255
    hints = [torch.nn.functional.one_hot(mask.long() % 3).permute(0, 3, 1, 2) for mask in masks]
    return [(torch.randn(3, 3, 8, 8) + n * hints[n], masks[n]) for n in range(4)]


form("maps", maps, lambda scores, mask: ((scores.argmax(1) == mask).sum(), (mask != 255).sum()))


def sequences():
    return [(torch.randn(3, length, 11) * length, torch.randint(11, (3, length))) for length in (2, 7, 4)]


def token_losses(logits, labels):
    return cross_entropy(logits.double().flatten(0, 1), labels.flatten(), reduction="sum"), labels.numel()


form("tokens", sequences, token_losses)
form("tokens-with-reference", sequences, token_losses, ["sound", "never-merges"])


@mb.metric("tokens-with-reference")
def mean_token_loss(logits, labels):
    """Sequences of several lengths come as lists of rows."""
    logits, labels = np.concatenate(logits), np.concatenate(labels)
    return (np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels]).mean()


@mb.implementation("tokens-with-reference", name="in-bits")
class InBits(Ratio):
    def terms(self, logits, labels):
        total, count = token_losses(logits, labels)
        return total / np.log(2), count


form(
    "one-batch",
    lambda: [torch.arange(9.0) ** 2],
    lambda values: (values.double().sum(), len(values)),
    ["sound", "never-merges"],
)
form(
    "whole-batches",
    lambda: [torch.rand(n) + n for n in (3, 5, 4)],
    lambda values: (values.double().sum(), len(values)),
    ["mean-of-batches", "never-merges"],
    split=False,
)
form(
    "arrays",
    lambda: [np.arange(5.0) * n for n in (1, 2, 3)],
    lambda values: (values.astype(float).sum(), len(values)),
    ["sound", "never-merges"],
)


@mb.batches("collection-of-own")
def scores():
    labels = torch.arange(12) % 3
    return [(torch.randn(12, 3) + n * torch.eye(3)[labels], labels) for n in range(4)]


def collection(**options):
    members = [
        torchmetrics.classification.MulticlassAccuracy,
        torchmetrics.classification.MulticlassConfusionMatrix,
    ]
    return torchmetrics.MetricCollection(
        [member(3, compute_with_cache=False, **options) for member in members]
    )


mb.implementation("collection-of-own", name="sound", subgroups=True)(
    lambda ctx: collection(process_group=ctx.group).to(ctx.device)
)
mb.implementation("collection-of-own", name="never-merges")(lambda ctx: collection(sync_on_compute=False))


Pair = namedtuple("Pair", "rows count")


@dataclass
class Listing:
    pair: Pair
    ragged: tuple
    title: str


class ListsRows(Ratio):
    """Its result lists every row, in an order of its own, within a dataclass."""

    def reset(self):
        self.rows = []

    def update(self, rows):
        self.rows += rows.tolist()

    def gathered(self):
        shards = [self.rows] * self.ctx.world_size
        if self.ctx.world_size > 1:
            dist.all_gather_object(shards, self.rows)
        return shards

    def compute(self):
        shards = self.gathered()
        rows = torch.tensor(
            [shard[i] for i in range(max(map(len, shards))) for shard in shards if i < len(shard)]
        )
        return Listing(Pair(rows, len(rows)), (rows.amax(0), rows.min()), "all rows")


class MixesColumns(ListsRows):
    """Has every number, but the other ranks' rows are reversed."""

    def gathered(self):
        first, *others = super().gathered()
        return [first, *([row[::-1] for row in shard] for shard in others)]

    def compute(self):
        return super().compute().pair


class KeepsLast(Ratio):
    terms = staticmethod(lambda rows: (rows.sum(), len(rows)))

    def add(self, total, count):
        self.sums = torch.tensor([total, count], dtype=torch.float64) if count else self.sums


class Noisy(Ratio):
    terms = staticmethod(KeepsLast.terms)

    def compute(self):
        return super().compute() + torch.rand(())


class NoisyAndLeavesEarly(Noisy):
    def compute(self):
        return super().compute() if self.sums[1] else 0.0


class StateOnClass(Ratio):
    terms = staticmethod(KeepsLast.terms)
    sums = torch.zeros(2, dtype=torch.float64)

    def __init__(self, ctx):
        self.ctx = ctx

    def reset(self):
        self.sums.zero_()


class RefusesHardInputs(Ratio):
    def terms(self, rows):
        if len(rows) < 2 or rows.dtype == torch.float16:
            raise ValueError("too hard")
        return rows.view(-1).double().sum(), len(rows)


mb.batches("rows")(lambda: [torch.rand(8, 3) + n for n in range(4)])
for impl in (ListsRows, MixesColumns, KeepsLast, Noisy, NoisyAndLeavesEarly, StateOnClass, RefusesHardInputs):
    mb.implementation("rows", name=impl.__name__)(impl)


class Cached(torchmetrics.Metric):
    """Has the base class's faults, and with `mean_of_ranks` one of its own."""

    def __init__(self, ctx, mean_of_ranks=False):
        super().__init__()
        self.add_state("rows", [], "cat")
        self.add_state("mean", torch.tensor(0.0), "mean")
        self.mean_of_ranks = mean_of_ranks

    def update(self, rows):
        self.rows.append(rows.detach().clone())
        self.mean = torch.cat(self.rows).mean()

    def compute(self):
        return self.mean if self.mean_of_ranks else torchmetrics.utilities.dim_zero_cat(self.rows).mean()


class HangsByItself(torchmetrics.Metric):
    def __init__(self, ctx):
        super().__init__()
        self.ranks = ctx.world_size
        self.add_state("total", torch.tensor(0.0), "sum")

    def update(self, rows):
        self.total += rows.sum()
        if self.ranks > 1:
            dist.barrier()

    def compute(self):
        return self.total


mb.implementation("rows", name="Cached")(Cached)
mb.implementation("rows", name="CachedMeanOfRanks")(lambda ctx: Cached(ctx, mean_of_ranks=True))
mb.implementation("rows", name="HangsByItself")(HangsByItself)


@mb.implementation("maps", name="counts-an-ignored-batch")
class CountsAnIgnoredBatch(Ratio):
    """Guards against a division by zero in each batch, and not on the whole."""

    def terms(self, scores, mask):
        return (scores.argmax(1) == mask).sum(), (mask != 255).sum()

    def compute(self):
        total, count = self.merged(torch.stack([self.sums[0], self.sums[1].clamp(min=1)]))
        return total / count


@mb.implementation("strings", name="merges-every-hundredth")
class MergesEveryHundredth(Ratio):
    terms, calls = staticmethod(word_errors), 0

    def add(self, total, count):
        super().add(total, count)
        self.calls += 1
        if self.calls % 100 == 0:
            self.merged(self.sums.clone())


mb.batches("errors")(lambda: [(torch.rand(7) + n, torch.rand(7) * 3) for n in range(4)])
mb.implementation("errors", name="r2")(lambda ctx: torchmetrics.R2Score(compute_with_cache=False))
