// Lists the CPU kernels by name. Each adds a batch of one row or more to the states that the batch points to.
#pragma once
#include "binary.h"
#include "classes.h"
#include "inception.h"
#include "pairs.h"
#include "score_bins.h"
#include "tokens.h"
#include "windows.h"

// What a kernel reads. Scores are floats, with one for each class.
enum class Inputs { kScoresOrLabels, kScores, kValues, kProbabilities };

struct Kernel {
  const char* name;
  Inputs inputs;
  void (*run)(const Batch&, int threads);
};

constexpr Kernel kKernels[] = {
    {"Hits", Inputs::kScoresOrLabels, count_classes<Hits>},
    {"TopKHits", Inputs::kScores, count_classes<TopKHits>},
    {"ClassCounts", Inputs::kScoresOrLabels, count_classes<ClassCounts>},
    {"Confusion", Inputs::kScoresOrLabels, count_classes<Confusion>},
    {"Calibration", Inputs::kScores, calibrate},
    {"LogLoss", Inputs::kScores, sum_losses},
    {"BinaryCounts", Inputs::kValues, count_positives},
    {"LabelCounts", Inputs::kValues, count_positives_by_label},
    {"ScoreBins", Inputs::kValues, count_score_bins},
    {"EdgeBins", Inputs::kValues, count_edge_bins},
    {"SquaredError", Inputs::kValues, sum_pairs<SquaredError>},
    {"ImageErrors", Inputs::kValues, sum_pairs<ImageErrors>},
    {"AbsoluteError", Inputs::kValues, sum_pairs<AbsoluteError>},
    {"NormalizedBias", Inputs::kValues, sum_pairs<NormalizedBias>},
    {"FractionalBias", Inputs::kValues, sum_pairs<FractionalBias>},
    {"WaveHedges", Inputs::kValues, sum_pairs<WaveHedges>},
    {"LargestError", Inputs::kValues, sum_pairs<LargestError>},
    {"Residuals", Inputs::kValues, sum_pairs<Residuals>},
    {"RawMoments", Inputs::kValues, sum_pairs<RawMoments>},
    {"Comoments", Inputs::kValues, sum_pairs<Comoments>},
    {"WeightedSum", Inputs::kValues, sum_pairs<WeightedSum>},
    {"InceptionSums", Inputs::kProbabilities, sum_probabilities},
    {"WindowsInGivenRange", Inputs::kValues, sum_windows<WindowsInGivenRange>},
    {"WindowsInImpliedRange", Inputs::kValues, sum_windows<WindowsInImpliedRange>},
    {"WindowsWithCancellation", Inputs::kValues, sum_windows<WindowsWithCancellation>},
};

inline const Kernel* find_kernel(const char* name) {
  for (const Kernel& kernel : kKernels)
    if (__builtin_strcmp(kernel.name, name) == 0) return &kernel;
  return nullptr;
}
