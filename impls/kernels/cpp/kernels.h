// Lists the CPU kernels by name. Each adds a batch of one row or more to the states that the batch points to.
#pragma once
#include "classes.h"
#include "inception.h"
#include "pairs.h"

enum class Inputs { kScoresOrLabels, kScores, kPairs, kProbabilities };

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
    {"SquaredError", Inputs::kPairs, sum_pairs<SquaredError>},
    {"AbsoluteError", Inputs::kPairs, sum_pairs<AbsoluteError>},
    {"NormalizedBias", Inputs::kPairs, sum_pairs<NormalizedBias>},
    {"FractionalBias", Inputs::kPairs, sum_pairs<FractionalBias>},
    {"WaveHedges", Inputs::kPairs, sum_pairs<WaveHedges>},
    {"LargestError", Inputs::kPairs, sum_pairs<LargestError>},
    {"Residuals", Inputs::kPairs, sum_pairs<Residuals>},
    {"Comoments", Inputs::kPairs, sum_pairs<Comoments>},
    {"WeightedSum", Inputs::kPairs, sum_pairs<WeightedSum>},
    {"InceptionSums", Inputs::kProbabilities, sum_probabilities},
};

inline const Kernel* find_kernel(const char* name) {
  for (const Kernel& kernel : kKernels)
    if (__builtin_strcmp(kernel.name, name) == 0) return &kernel;
  return nullptr;
}
