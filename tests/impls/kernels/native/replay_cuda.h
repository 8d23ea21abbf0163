// Follows the CUDA source, to make a program of it.
#include "replay.h"

int main() {
  serve<Launch>([](const Request& request, const Launch& launch) {
    emulator::launch(dlsym(RTLD_DEFAULT, request.name), request.workers, request.shared_bytes, launch);
  });
}
