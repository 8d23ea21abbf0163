"""Says how to build each metric class of the libraries, and which batches it takes.

The tables hold regular expressions, which are searched for in a class's path: its library, its subpackage if
it has one, and its name, as in "ignite.regression.R2Score". The first entry that matches applies.
"""

import operator
from collections.abc import Callable
from typing import Any

import ignite.metrics
import torch
import torchmetrics
from torch import Tensor, nn
from torchmetrics.functional.audio import signal_noise_ratio

from .library_inputs import CLASSES, ROWS, WORDS, BatchMaker


class ChannelMeans(nn.Module):
    """Stands in for a pretrained image network. It has no weights."""

    num_features = 3

    def forward(self, images: Tensor) -> Tensor:
        return images.mean((2, 3))


def tokenize(sentences: list[str], max_length: int) -> dict[str, Tensor]:
    """Number the words of each sentence from 1, and pad with 0, in place of a pretrained tokenizer."""
    ids = torch.zeros(len(sentences), max_length, dtype=torch.int64)
    for row, sentence in zip(ids, sentences, strict=True):
        for place, word in enumerate(sentence.split()):
            row[place] = 2 + WORDS.index(word) if word in WORDS else 1
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


def embed(model: nn.Module, tokens: dict[str, Tensor]) -> Tensor:
    """Give each token a fixed vector, in place of a pretrained language model."""
    ids = tokens["input_ids"]
    return torch.cos(ids[..., None] * torch.arange(4, device=ids.device))


# These load pretrained weights, so they are never built. The rules for audio, images and text name their
# classes one by one, so that a class which a library adds there cannot start a download either.
DOWNLOADS = r"\.(DeepNoise|NonIntrusive|ARNIQA|DeepImage|LearnedPerceptual|PerceptualPath|CLIP|InfoLM)"

PACKAGES = {
    r"detection\.MeanAveragePrecision": ("torchvision", "pycocotools"),
    r"IntersectionOverUnion|ObjectDetection|torcheval\.image\.Frechet": ("torchvision",),
    "FrechetAudio": ("torchaudio",),
    "BERTScore": ("tqdm",),
    "ClusterAccuracy": ("torch_linear_assignment",),
    "PerceptualEvaluationSpeech": ("pesq",),
    "ShortTimeObjective": ("pystoi",),
    "SpeechReverberation": ("gammatone", "torchaudio"),
    "VideoMultiMethod": ("vmaf_torch",),
}

# The value of these is a reading of the machine, whatever the batches are.
MONITORS = r"\.GpuInfo$"

# The batches of these classes are never cut into rows.
WHOLE_BATCHES = (
    r"\.Running|\.Windowed(?!BinaryAUROC)",  # The value is over the latest updates.
    r"\.(HSIC|MaximumMeanDiscrepancy)$",  # The value is defined as a mean of one estimate a batch.
    r"\.(Frequency|Throughput)$",  # A batch is a count.
    "InceptionDistance|FeatureShare",  # One flag says whether a whole batch is real.
)

INPUTS: dict[str, Callable[[BatchMaker], Any]] = {
    # Wrappers, and classes that aggregate any values
    "MultitaskWrapper": lambda make: tuple({"task": part} for part in make.values()),
    "MultioutputWrapper": lambda make: make.values(2),
    "ClasswiseWrapper": BatchMaker.multiclass,
    "InceptionDistance|FeatureShare": lambda make: (make.tinted(), make.index % 2 == 0),
    r"wrappers\.|Compositional|MetricCollection|\.(MetricGroup|MetricsLambda|EpochMetric|Loss)$": (
        BatchMaker.values
    ),
    r"aggregation\.AUC": BatchMaker.values,
    "Throughput": lambda make: (ROWS, make.error),
    "Frequency": lambda make: ROWS + make.index,
    "RunningAverage": lambda make: make.values()[0].mean(),
    r"ignite\.(Average|GeometricAverage|VariableAccumulation)$": lambda make: make.values(2)[0],
    r"\.(Max|Min|Sum|Cat|Mean)(Metric)?$|\.Running(Mean|Sum)": lambda make: make.values()[0],
    # Text
    r"ignite\.nlp\.Perplexity": lambda make: make.logits(class_dim=1),
    "Perplexity": lambda make: make.logits(class_dim=2),
    r"nlp\.(Bleu|Rouge)": lambda make: make.sentences(tokens=True, nested=True),
    "BLEUScore|CHRFScore|TranslationEditRate": lambda make: make.sentences(nested=True),
    "ErrorRate|EditDistance|WordInfo|ROUGEScore|BERTScore": BatchMaker.sentences,
    "SQuAD": BatchMaker.answers,
    # Audio
    "ComplexScaleInvariant": lambda make: make.values(4, 4, 2),
    "PermutationInvariant|SourceAggregated": lambda make: make.values(2, 32),
    r"\.SignalDistortionRatio": lambda make: make.values(128),
    r"audio\.(.*Signal(Noise|Distortion)Ratio|Frechet)": lambda make: make.values(32),
    # Images and shapes
    "SpatialDistortion|QualityWithNoReference": BatchMaker.pansharpened,
    "BlockedEffect": lambda make: make.images(1, 16),
    "MultiScaleStructural": lambda make: make.images(1, 24),
    "VisualInformationFidelity": lambda make: make.images(1, 41),
    "TotalVariation|InceptionScore": BatchMaker.tinted,
    r"PeakSignal|\.(PSNR|SSIM|FID)$|\.StructuralSimilarity|UniversalImage|SlidingWindow": BatchMaker.images,
    "Spectral(Angle|Distortion|Error)|SpatialCorrelation|DimensionlessSynthesis": BatchMaker.images,
    "PanopticQuality": BatchMaker.segments,
    "IntersectionOverUnion|detection.MeanAveragePrecision": lambda make: make.boxes("boxes"),
    "ObjectDetection": lambda make: make.boxes("bbox"),
    r"\.segmentation\.": BatchMaker.masks,
    "Procrustes|LipVertexError": lambda make: make.values(5, 3),
    # Clustering and ranking
    "CalinskiHarabasz|DaviesBouldin|DunnIndex|Silhouette": BatchMaker.clusters,
    "FleissKappa": lambda make: torch.eye(CLASSES).long()[make.labels(5)[0]].sum(1),
    r"\.(clustering|nominal)\.": BatchMaker.labels,
    r"torchmetrics\.retrieval\.": lambda make: (*make.binary(), make.integers(3, ROWS) + make.index),
    r"\.rec_sys\.": lambda make: make.binary(5),
    "ClickThroughRate": lambda make: (torch.arange(ROWS) % (2 + make.index) == 0).long(),
    r"ranking\.(HitRate|ReciprocalRank)|TopKCategorical": lambda make: make.multiclass(classes=8),
    # Regression, and distances between vectors or distributions
    "Divergence": lambda make: (make.multiclass()[0], make.multiclass()[0]),
    r"CosineSimilarity|PairwiseDistance|HSIC": lambda make: make.values(3),
    "MaximumMeanDiscrepancy": lambda make: (make.values(3)[0], make.uniform(ROWS, 3)),
    "RankedProbability": lambda make: (make.values(4)[0], make.values()[1]),
    r"\.regression\.|Mean(Absolute|Squared)Error": BatchMaker.values,
    # Classification
    "BinaryFairness|BinaryGroup": lambda make: (*make.binary(), make.integers(2, ROWS)),
    r"fairness\.(Subgroup|Demographic)": lambda make: (*make.multiclass(), make.integers(2, ROWS)),
    "NormalizedEntropy": lambda make: tuple(part.float() for part in make.binary()),
    "MultiLabelConfusion": lambda make: tuple(part.round().long() for part in make.binary(CLASSES)),
    "Multilabel": lambda make: make.binary(CLASSES),
    r"ignite\.(CohenKappa|MatthewsCorrCoef)": BatchMaker.labels,
    r"Binary|ignite\.(AveragePrecision|.*Curve|ROC_AUC)|WeightedCalibration|RetrievalPrecision": (
        BatchMaker.binary
    ),
    r"Multiclass|SelectionRate|ignite\.(Accuracy|Precision|Recall|ConfusionMatrix)$": BatchMaker.multiclass,
    r"ignite\.(Entropy|MutualInformation|MeanAveragePrecision)$": BatchMaker.multiclass,
}

# A constructor's required parameters get these values, by name.
REQUIRED: dict[str, Any] = {
    **dict.fromkeys(("num_classes", "num_labels"), CLASSES),
    **dict.fromkeys(("num_groups", "num_outputs", "n_gram"), 2),
    **dict.fromkeys(("min_precision", "min_recall", "min_sensitivity", "min_specificity"), 0.6),
    "beta": 2.0,
    "p": 3,
    "threshold": 1.2,
    "data_range": 1.0,
    "top_k": [2],
    "groups": [0, 1],
    "mouth_map": [0, 1],
    "things": {0, 1},
    "stuffs": {2},
    "loss_fn": nn.functional.mse_loss,
    "compute_fn": lambda preds, target: nn.functional.l1_loss(preds, target).item(),
    "op": lambda total, rows: total + rows.sum(0),
    "metric_func": signal_noise_ratio,
}


def _tracker(cls: Any) -> Any:
    tracker = cls(torchmetrics.MeanSquaredError())
    tracker.increment()
    return tracker


def _shared_features(cls: Any) -> Any:
    from torchmetrics.image import fid, mifid

    members = (fid.FrechetInceptionDistance, mifid.MemorizationInformedFrechetInceptionDistance)
    return cls([member(ChannelMeans()) for member in members])


# These classes take other metrics or a network, or have a default that does not suit small batches. Each
# function gets the constructor, with the arguments from REQUIRED, the device and the group already bound.
BUILDERS: dict[str, Callable[[Any], Any]] = {
    "MetricTracker": _tracker,
    "FeatureShare": _shared_features,
    "ClasswiseWrapper": lambda cls: cls(
        torchmetrics.F1Score("multiclass", num_classes=CLASSES, average=None)
    ),
    "MultitaskWrapper": lambda cls: cls({"task": torchmetrics.MeanSquaredError()}),
    "BinaryTargetTransformer": lambda cls: cls(torchmetrics.MeanSquaredError(), threshold=1),
    r"wrappers\.": lambda cls: cls(torchmetrics.MeanSquaredError()),
    "Compositional": lambda cls: cls(torch.add, torchmetrics.MeanSquaredError(), torchmetrics.R2Score()),
    "MetricCollection": lambda cls: cls([torchmetrics.MeanSquaredError(), torchmetrics.R2Score()]),
    "MetricGroup": lambda cls: cls({"mse": ignite.metrics.MeanSquaredError()}),
    "MetricsLambda": lambda cls: cls(operator.neg, ignite.metrics.MeanSquaredError()),
    "Subgroup(Metric|Difference)": lambda cls: cls(ignite.metrics.Accuracy()),
    "RunningAverage": lambda cls: cls(output_transform=lambda output: output),
    "KernelInception": lambda cls: cls(ChannelMeans(), subsets=4, subset_size=4),
    r"torchmetrics\.image\..*Inception": lambda cls: cls(ChannelMeans()),
    r"torcheval\.image\.Frechet": lambda cls: cls(ChannelMeans(), ChannelMeans.num_features),
    r"gan\.FID": lambda cls: cls(ChannelMeans.num_features, ChannelMeans()),
    r"gan\.Inception": lambda cls: cls(
        ChannelMeans.num_features, nn.Sequential(ChannelMeans(), nn.Softmax(1))
    ),
    "FrechetAudio": lambda cls: cls(lambda signal: signal.reshape(-1, 4), nn.Identity(), 4),
    "BERTScore": lambda cls: cls(
        model=nn.Identity(), user_tokenizer=tokenize, user_forward_fn=embed, max_length=8
    ),
    "ROUGEScore": lambda cls: cls(rouge_keys=("rouge1", "rouge2", "rougeL")),  # rougeLsum needs a download.
    r"nlp\.Rouge$": lambda cls: cls(variants=["L", 2]),
    "MultiScaleStructural": lambda cls: cls(betas=(0.5, 0.5)),  # Five scales need 176 pixels a side.
    r"\.SignalDistortionRatio": lambda cls: cls(filter_length=8),  # 512 takes a large solve for each row.
    r"torchmetrics\..*\.Multiclass": lambda cls: cls(num_classes=CLASSES),
    "TopKMultilabel": lambda cls: cls(k=2),  # The default of 1 is refused.
    # With no cut-off, these give 1 on any input.
    r"ranking\.HitRate": lambda cls: cls(k=2),
    "Retrieval(FallOut|HitRate|Recall)$": lambda cls: cls(top_k=2),
}
