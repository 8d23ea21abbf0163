// Runs kernels for replay.py in a program of their own, where a sanitizer or another processor can watch.
// Each piece of memory that a kernel may touch arrives on stdin, is given a block of exactly its size, and goes
// back on stdout.
#pragma once
#include <stdio.h>
#include <stdlib.h>

struct Request {
  char name[96];
  long long workers, shared_bytes, argument_bytes, regions;
};

struct Region {
  long long field, misalignment, bytes;  // `field` is where in the argument its address belongs
};

inline void receive(void* into, size_t bytes) {
  if (fread(into, 1, bytes, stdin) != bytes) _Exit(0);
}

template <class Argument, class Run>
[[noreturn]] void serve(Run run) {
  for (;;) {
    Request request;
    Argument argument;
    Region regions[16];
    void* blocks[16];
    const auto start = [&](int i) { return static_cast<char*>(blocks[i]) + regions[i].misalignment; };

    receive(&request, sizeof request);
    if (request.argument_bytes != sizeof argument) fputs("batch.py and the C++ structure differ\n", stderr), _Exit(1);
    receive(&argument, sizeof argument);
    for (int i = 0; i < request.regions; ++i) {
      receive(&regions[i], sizeof(Region));
      if (posix_memalign(&blocks[i], 16, regions[i].misalignment + regions[i].bytes)) _Exit(1);
      char* address = start(i);
      receive(address, regions[i].bytes);
      __builtin_memcpy(reinterpret_cast<char*>(&argument) + regions[i].field, &address, sizeof address);
    }
    run(request, argument);
    for (int i = 0; i < request.regions; ++i) {
      fwrite(start(i), 1, regions[i].bytes, stdout);
      free(blocks[i]);
    }
    fflush(stdout);
  }
}
