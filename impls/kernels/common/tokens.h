// The log loss of a language model's logits.
#pragma once
#include "labels.h"

// State: the sum of the losses, a double. The logits of a row whose label is ignored or bad are not read.
// As with log_softmax, the loss is NaN for a row with a NaN or +inf, or with nothing but -inf.
struct LogLoss {};
