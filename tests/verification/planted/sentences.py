"""Faults that certain sentences show."""

import torch
from bases import Sums, planted
from rapidfuzz.distance import Levenshtein


class WordErrors(Sums):
    """Sound."""

    split = staticmethod(str.split)

    def pairs(self, preds, target):
        return [(preds, target)] if isinstance(preds, str) else zip(preds, target, strict=True)

    def distance(self, predicted, true):
        return Levenshtein.distance(predicted, true)

    def terms(self, preds, target):
        pairs = [tuple(map(self.split, pair)) for pair in self.pairs(preds, target)]
        return sum(self.distance(*pair) for pair in pairs), sum(len(true) for _, true in pairs)


@planted("wer")
class SkipsSilence(WordErrors):
    def pairs(self, preds, target):
        return [(predicted, true) for predicted, true in super().pairs(preds, target) if true]


@planted("wer")
class SplitsAtSpaces(WordErrors):
    def split(self, sentence):
        return [word for word in sentence.split(" ") if word]


@planted("cer")
class CountsUtf16Units(WordErrors):
    def split(self, sentence):
        return memoryview(sentence.encode("utf-16-le")).cast("H").tolist()


@planted("wer")
class DistanceInByte(WordErrors):
    def distance(self, predicted, true):
        return super().distance(predicted, true) % 256


@planted("wer")
class IteratesOverLetters(WordErrors):
    def pairs(self, preds, target):
        return zip(preds, target, strict=False)


@planted("cer")
class LengthsInFloat32(WordErrors):
    split = list
    dtype = torch.float32
