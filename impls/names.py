"""What the own implementations register under. Apart from their code, so that listing them needs no torch."""

SYNCS = ("packed", "per-state-gather", "per-state-reduce", "coalesced", "rank-zero")
"""The strategies for merging states across ranks, the default first."""

METRICS = (
    "accuracy",
    "top_k_accuracy",
    "precision",
    "recall",
    "f1",
    "confusion_matrix",
    "cohen_kappa",
    "precision_times_recall",
    "collection",
    "roc_auc",
    "average_precision",
    "mse",
    "rmse",
    "mae",
    "r2",
    "pearson",
    "max_absolute_error",
    "manhattan_distance",
    "mean_normalized_bias",
    "fractional_bias",
    "wave_hedges_distance",
    "gmrae",
    "mean",
    "inception_score",
    "worst_examples",
    "best_examples",
)
