"""Faults of `coco_map`, and sound ways to merge its images."""

from itertools import chain, zip_longest

import torch.distributed as dist
from bases import planted

from metricbench.catalog import DEFINITIONS
from metricbench.inputs.tensors import to_numpy


class Images:
    """Sound: keeps every image, joins the ranks one after another, and asks the reference."""

    def __init__(self, ctx):
        self.ctx = ctx
        self.reset()

    def reset(self):
        self.images = []

    def update(self, preds, target):
        self.images += filter(None, map(self.keep, to_numpy(preds), to_numpy(target)))

    def keep(self, found, true):
        return found, true

    def merge(self, shards):
        return chain(*shards)

    def compute(self):
        shards = [self.images] * self.ctx.world_size
        if self.ctx.world_size > 1:
            dist.all_gather_object(shards, self.images)
        columns = tuple(map(list, zip(*self.merge(shards), strict=True)))
        return DEFINITIONS["coco_map"].expect(columns, {}, "float32").value


@planted("coco_map")
class ImagesInTurns(Images):
    def merge(self, shards):
        return filter(None, chain(*zip_longest(*shards)))


@planted("coco_map")
class LastRankFirst(Images):
    def merge(self, shards):
        return chain(*shards[::-1])


@planted("coco_map")
class LastImageWinsTies(Images):
    def merge(self, shards):
        return [*chain(*shards)][::-1]


@planted("coco_map")
class IgnoresCrowds(Images):
    def keep(self, found, true):
        return found, {key: one for key, one in true.items() if key != "iscrowd"}


@planted("coco_map")
class IgnoresAreas(Images):
    def keep(self, found, true):
        return found, {key: one for key, one in true.items() if key != "area"}


@planted("coco_map")
class HundredForAllClasses(Images):
    def keep(self, found, true):
        best = found["scores"].argsort()[::-1][:100]
        return {key: one[best] for key, one in found.items()}, true


@planted("coco_map")
class SkipsImagesWithoutBoxes(Images):
    def keep(self, found, true):
        return len(true["boxes"]) and (found, true)
