"""Lists the names that released files use. Add to it whenever such a name moves."""


def _in(module: str, names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names.split()}


def _rebuilt(names: str) -> dict[str, str]:
    """These are parts of a pickled metric that loading it builds anew."""
    return dict.fromkeys(names.split(), "_released.pickles:Placeholder")


_ADAPTERS = {
    **_in("libraries.ignite", "IgniteAdapter"),
    **_in("libraries.torcheval", "TorchevalAdapter weighted_update"),
}
_MODULE_CLASSES = """
    Accuracy AveragePrecision BestExamples BinaryAccuracy BinaryF1 BinaryPrecision BinaryRecall
    BinnedAveragePrecision BinnedRocAuc CalibrationError CohenKappa Collection ConfusionMatrix F1
    FractionalBias Gmrae InceptionScore Iou Mae ManhattanDistance MaxAbsoluteError Mean MeanNormalizedBias Mse
    MultilabelF1 MultilabelPrecision MultilabelRecall Pearson Perplexity Precision PrecisionTimesRecall Psnr
    R2 Recall Rmse RocAuc TokenAccuracy TopKAccuracy WaveHedgesDistance WorstExamples
"""

MOVED: dict[str, dict[str, str]] = {
    # What the pickles, recordings and reproducers of 34d0bd2 name.
    "plugins.adapters": _ADAPTERS,
    "impls.module.metric": _in("_released.pickles", _MODULE_CLASSES),
    # What those of a8a7404 name.
    "adapters": _ADAPTERS | _in("plugins.adapters", "adapt DictAdapter"),
    "building": _in("plugins.building", "create"),
    "contract": _in("plugins.contract", "Context") | _in("errors", "Unsupported"),
    "plugins.contract": _in("errors", "Unsupported"),
    "registry": _in("plugins.registry", "find_implementation implementation metric workload"),
    "sources": _in("plugins.sources", "load_plugin"),
    "impls.stateful": _in("impls.state.metric", "StatefulMetric Product"),
    "impls.ledger": {"Ledger": "impls.state.local:LocalState"} | _rebuilt("_merge_into"),
    "impls.storage": {"Pile": "impls.state.storage:RaggedState"}
    | _in("impls.state.storage", "Block Storage"),
    "impls.placements.tensors": _in("impls.placements.tensor", "TensorMetric") | _rebuilt("_add_tally"),
    "impls.placements.cells": _rebuilt("Counts Largest Merging Rows Sum Sums"),
    "impls.kernels.table": _rebuilt("Family Kernel"),
    "impls.formulas": {},
    "impls.formulas.classification": _rebuilt(
        "cohen_kappa collection confusion_matrix f1 hit_rate precision precision_times_recall recall"
    ),
    "impls.formulas.other": _rebuilt("examples inception_score weighted_mean"),
    "impls.formulas.ranking": _rebuilt("average_precision roc_auc"),
    "impls.formulas.regression": _rebuilt(
        "error_mean error_sum gmrae largest_error pearson r2 root_error_mean"
    ),
    "impls.statistics": {},
    "impls.statistics.averages": _rebuilt("InceptionSums WeightedSum"),
    "impls.statistics.classification": _rebuilt("ClassCounts Confusion Hits TopKHits"),
    "impls.statistics.moments": _rebuilt("Comoments Residuals merge_moments"),
    "impls.statistics.regression": _rebuilt(
        "ErrorSum LargestError absolute fractional_bias normalized_bias squared wave_hedges"
    ),
    "impls.statistics.retained": _rebuilt("Extremes LabelledScores Pairs"),
    "impls.sync": {},
    "impls.sync.channel": _rebuilt("Channel"),
    "impls.sync.collecting": _rebuilt("gather_everywhere"),
    "impls.sync.packed": _rebuilt("OneBlock"),
    "impls.sync.per_state": _rebuilt("coalesced per_state_gather per_state_reduce"),
    "impls.sync.reductions": _rebuilt("_sum"),
    "impls.sync.synchronizer": _in("impls.state.sync.synchronizer", "Synchronizer"),
    # Where `mb.StatefulMetric` is when the `impls/` of a8a7404 is the base of a check.
    "impls.state": {},
    "impls.state.metric": _in("impls.stateful", "StatefulMetric"),
}
"""Maps an old module to the `module:name` of each name that it had. A name that is still there wins."""

CONVERTED: dict[str, dict[str, str]] = {
    "impls.module.metric": {"MetricModule.__setstate__": "_released.pickles:load_module"},
    "impls.placements.base": {"Accumulator.__setstate__": "_released.pickles:load_accumulator"},
    "impls.state.local": {"LocalState.__setstate__": "_released.pickles:load_local_state"},
    "impls.state.metric": {"Product.__setstate__": "_released.pickles:load_product"},
    "impls.state.sync.synchronizer": {"Synchronizer.__setstate__": "_released.pickles:load_synchronizer"},
    "store.run": {"read_run": "_released.runs:read_run"},
}
"""Maps today's functions that can meet released data to converters, which get the function and arguments."""
