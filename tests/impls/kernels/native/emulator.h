// Runs CUDA kernels on the CPU. Each CUDA thread is a fiber, and blocks, warps and lanes take turns in a seeded
// random order. Shared memory starts as poison and has exactly the size asked for.
//
// The thread sanitizer sees every fiber as a thread, ordered only by barriers and fenced tickets, so it finds a
// race whichever order ran. Nothing here says anything about speed.
#pragma once
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define IF_THREAD_SANITIZER(...) __VA_ARGS__
#else
#define IF_THREAD_SANITIZER(...)
#endif
// The emulator's own bookkeeping is no part of the kernel.
#define UNWATCHED __attribute__((no_sanitize("thread", "address", "undefined"), noinline, optimize("O2")))

#define __global__
#define __launch_bounds__(...)
#define threadIdx emulator::thread_index()
#define blockIdx emulator::block_index()
#define gridDim emulator::grid_size()

struct alignas(8) uint2 {
  unsigned x, y;
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

namespace emulator {

constexpr int kBlock = 256, kLanes = 32, kStackBytes = 64 << 10;

struct Dim {
  unsigned x;
};

enum Status { kRunnable, kAtShuffle, kAtBarrier, kDone };

struct Fiber {
  ucontext_t context;
  void* sanitizer;
  Status status;
  int line, partner;
  unsigned long long offered, received;
  bool fenced;
  void* ticket;
};

// Blocks alternate between two crews, so that the sanitizer sees no order between one block and the next.
struct Crew {
  Fiber fibers[kBlock];
  char barriers[2];  // two in turn, lest a fast thread's next barrier order it before a slow one
  int phase;
};

struct Machine {
  Crew crews[2], *crew;
  Fiber scheduler, *running;
  unsigned block, blocks, seed;
  char *shared, started, finished;
  void (*body)();
};

inline Machine machine;

[[noreturn]] inline void fail(const char* what) {
  fprintf(stderr, "emulator: %s\n", what);
  _Exit(1);
}

UNWATCHED inline Dim thread_index() { return {unsigned(machine.running - machine.crew->fibers)}; }
UNWATCHED inline Dim block_index() { return {machine.block}; }
UNWATCHED inline Dim grid_size() { return {machine.blocks}; }

UNWATCHED inline void switch_to(Fiber& next) {
  Fiber& current = *machine.running;
  machine.running = &next;
  IF_THREAD_SANITIZER(__tsan_switch_to_fiber(next.sanitizer, __tsan_switch_to_fiber_no_sync));
  swapcontext(&current.context, &next.context);
}

UNWATCHED inline void wait(Status status, int line) {
  machine.running->status = status;
  machine.running->line = line;
  switch_to(machine.scheduler);
}

UNWATCHED inline void fiber_main() {
  for (;;) {
    IF_THREAD_SANITIZER(__tsan_acquire(&machine.started));
    machine.body();
    IF_THREAD_SANITIZER(__tsan_release(&machine.finished));
    wait(kDone, 0);
  }
}

UNWATCHED inline void create_fibers() {
  IF_THREAD_SANITIZER(machine.scheduler.sanitizer = __tsan_get_current_fiber());
  for (Crew& crew : machine.crews)
    for (Fiber& fiber : crew.fibers) {
      getcontext(&fiber.context);
      fiber.context.uc_stack.ss_sp = malloc(kStackBytes);
      fiber.context.uc_stack.ss_size = kStackBytes;
      makecontext(&fiber.context, fiber_main, 0);
      fiber.context.uc_stack.ss_size = 0;  // or the address sanitizer wipes the stack's shadow at every switch
      IF_THREAD_SANITIZER(fiber.sanitizer = __tsan_create_fiber(0));
    }
  machine.running = &machine.scheduler;
}

UNWATCHED inline void shuffle(unsigned* order, unsigned count) {
  for (unsigned i = 0; i < count; ++i) {
    const unsigned other = rand_r(&machine.seed) % (i + 1);
    order[i] = order[other];
    order[other] = i;
  }
}

UNWATCHED inline bool together(const Fiber* fibers, int count) {
  for (int i = 0; i < count; ++i)
    if (fibers[i].status != fibers[0].status || fibers[i].line != fibers[0].line) return false;
  return true;
}

// Until the warp reaches a barrier or its end.
UNWATCHED inline void run_warp(Fiber* lanes) {
  for (unsigned order[kLanes];;) {
    shuffle(order, kLanes);
    bool shuffling = false;
    for (unsigned lane : order) {
      switch_to(lanes[lane]);
      shuffling |= lanes[lane].status == kAtShuffle;
    }
    if (!shuffling) return;
    if (!together(lanes, kLanes)) fail("divergent shuffle");
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane].received = lanes[lane ^ lanes[lane].partner].offered;
  }
}

UNWATCHED inline void run_block(Crew& crew) {
  machine.crew = &crew;
  for (Fiber& fiber : crew.fibers) fiber.fenced = false, fiber.ticket = nullptr;
  do {
    unsigned order[kBlock / kLanes];
    shuffle(order, kBlock / kLanes);
    for (unsigned warp : order) run_warp(crew.fibers + warp * kLanes);
    if (!together(crew.fibers, kBlock)) fail("divergent barrier");
    crew.phase ^= 1;
  } while (crew.fibers[0].status != kDone);
}

UNWATCHED inline void run_grid(void (*body)(), unsigned blocks, size_t shared_bytes) {
  if (blocks < 1 || blocks > 64 || shared_bytes > 48 << 10) fail("launch out of bounds");
  if (!machine.running) create_fibers();
  machine.body = body;
  machine.blocks = blocks;
  unsigned order[64];
  void* shared[64];
  shuffle(order, blocks);
  for (unsigned i = 0; i < blocks; ++i) {
    if (posix_memalign(&shared[i], 16, shared_bytes)) fail("out of memory");
    memset(shared[i], 0x7f, shared_bytes);  // huge as any type
  }
  IF_THREAD_SANITIZER(__tsan_release(&machine.started));
  for (unsigned i = 0; i < blocks; ++i) {
    machine.block = order[i];
    machine.shared = static_cast<char*>(shared[i]);
    run_block(machine.crews[i % 2]);
  }
  IF_THREAD_SANITIZER(__tsan_acquire(&machine.finished));
  for (unsigned i = 0; i < blocks; ++i) free(shared[i]);
}

template <class Argument>
void launch(void* function, unsigned blocks, size_t shared_bytes, const Argument& argument) {
  static void (*kernel)(Argument);
  static Argument copy;
  if (!function) fail("no such kernel");
  kernel = reinterpret_cast<void (*)(Argument)>(function);
  copy = argument;
  run_grid([] { kernel(copy); }, blocks, shared_bytes);
}

UNWATCHED inline unsigned long long exchange(unsigned mask, unsigned long long value, int partner, int line) {
  if (mask != 0xffffffff || partner >= kLanes) fail("only shuffles within a whole warp are modelled");
  machine.running->offered = value;
  machine.running->partner = partner;
  wait(kAtShuffle, line);
  return machine.running->received;
}

}  // namespace emulator

UNWATCHED inline char* shared_memory() { return emulator::machine.shared; }

UNWATCHED inline void __syncthreads(int line = __builtin_LINE()) {
  IF_THREAD_SANITIZER(char* barrier = emulator::machine.crew->barriers + emulator::machine.crew->phase);
  IF_THREAD_SANITIZER(__tsan_release(barrier));
  emulator::wait(emulator::kAtBarrier, line);
  IF_THREAD_SANITIZER(__tsan_acquire(barrier));
}

// A ticket publishes a thread's writes only after a fence, and shows it others' only through another.
UNWATCHED inline void __threadfence() {
  emulator::machine.running->fenced = true;
  IF_THREAD_SANITIZER(if (void* ticket = emulator::machine.running->ticket) __tsan_acquire(ticket));
}

UNWATCHED inline unsigned atomicInc(unsigned* ticket, unsigned last) {
  IF_THREAD_SANITIZER(if (emulator::machine.running->fenced) __tsan_release(ticket));
  emulator::machine.running->ticket = ticket;
  const unsigned old = *ticket;
  *ticket = old >= last ? 0 : old + 1;
  return old;
}

// No other fiber runs between the two halves.
template <class T>
T atomicAdd(T* address, T amount) {
  T old, sum;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  sum = old + amount;
  __atomic_store(address, &sum, __ATOMIC_RELAXED);
  return old;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int partner, int line = __builtin_LINE()) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = emulator::exchange(mask, bits, partner, line);
  memcpy(&value, &bits, sizeof value);
  return value;
}

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

template <class T>
T __ldg(const T* address) {
  if (reinterpret_cast<size_t>(address) % sizeof(T)) emulator::fail("misaligned load");
  return *address;
}

template <class T>
T __ldcg(const T* address) {
  return __ldg(address);
}
