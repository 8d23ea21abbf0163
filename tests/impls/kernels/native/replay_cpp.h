// The C++ kernels as a program.
#include "cpp/kernels.h"
#include "replay.h"

int main() {
  serve<Batch>([](const Request& request, const Batch& batch) { find_kernel(request.name)->run(batch, request.workers); });
}
