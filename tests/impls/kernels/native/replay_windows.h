// The C++ kernels of SSIM alone as a program, which compiles in a fraction of the time.
#include <string.h>

#include "cpp/windows.h"
#include "replay.h"

int main() {
  serve<Batch>([](const Request& request, const Batch& batch) {
    const bool given = strcmp(request.name, "WindowsInGivenRange") == 0;
    (given ? sum_windows<WindowsInGivenRange> : sum_windows<WindowsInImpliedRange>)(batch, request.workers);
  });
}
