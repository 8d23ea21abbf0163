// Splits a large batch into tasks and runs them on a few threads.
//
// The pool is our own because OpenMP's, which torch uses, deadlocks in a process forked after its first use.
// It uses pthreads alone, so the library needs no newer C++ runtime than the one Python has already loaded.
#pragma once
#include <pthread.h>

#include "../common/batch.h"

constexpr Index kTaskBytes = 256 << 10;
constexpr int kMaxTasks = 256;
constexpr int kRowMultiple = 16;  // a task of so many rows ends with a whole vector

// The split depends on the batch alone, so sums that are merged in task order do not depend on the threads.
struct Tasks {
  Index rows, rows_each, count;

  Tasks(Index rows, Index row_bytes) : rows(rows), rows_each(rows), count(1) {
    if (rows * row_bytes <= kTaskBytes) return;
    rows_each = larger(divide_up(kTaskBytes, row_bytes), divide_up(rows, kMaxTasks));
    if (rows_each > kRowMultiple) rows_each = divide_up(rows_each, kRowMultiple) * kRowMultiple;
    count = divide_up(rows, rows_each);
  }
  Index begin(Index task) const { return task * rows_each; }
  Index end(Index task) const { return smaller(rows, begin(task + 1)); }
};

class Pool {
 public:
  template <class Work>
  static void run(Index tasks, int threads, Work work) {
    if (tasks == 1) return work(0);
    const auto call = [](void* work, Index task) { (*static_cast<Work*>(work))(task); };
    Job job{call, &work, tasks, 0};
    // A caller that finds the pool busy with another thread's batch works alone.
    if (threads < 2 || !pool.offer(job, int(smaller<Index>(threads, tasks)) - 1)) return job.drain();
    job.drain();
    pool.withdraw();
  }

 private:
  struct Job {
    void (*call)(void*, Index);
    void* work;
    Index tasks, next;

    void drain() {
      for (Index task; (task = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < tasks;) call(work, task);
    }
  };

  bool offer(Job& offered, int helpers) {
    // A forked child has none of the threads, and maybe a lock that one of them held.
    static const int registered = pthread_atfork(nullptr, nullptr, [] { pool = Pool(); });
    pthread_mutex_lock(&mutex);
    const bool accepted = registered == 0 && !job;
    if (accepted) {
      job = &offered;
      wanted = helpers;
      for (pthread_t thread; started < helpers && pthread_create(&thread, nullptr, serve, nullptr) == 0; ++started)
        pthread_detach(thread);
    }
    pthread_mutex_unlock(&mutex);
    for (int helper = 0; accepted && helper < helpers; ++helper) pthread_cond_signal(&work_offered);
    return accepted;
  }

  // Waits only for helpers that have begun, so one that wakes late costs nothing.
  void withdraw() {
    pthread_mutex_lock(&mutex);
    wanted = 0;
    while (working) pthread_cond_wait(&work_done, &mutex);
    job = nullptr;
    pthread_mutex_unlock(&mutex);
  }

  static void* serve(void*) {
    pthread_mutex_lock(&pool.mutex);
    for (;;) {
      while (!pool.wanted) pthread_cond_wait(&pool.work_offered, &pool.mutex);
      --pool.wanted;
      ++pool.working;
      pthread_mutex_unlock(&pool.mutex);
      pool.job->drain();
      pthread_mutex_lock(&pool.mutex);
      if (--pool.working == 0) pthread_cond_signal(&pool.work_done);
    }
  }

  static Pool pool;
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t work_offered = PTHREAD_COND_INITIALIZER, work_done = PTHREAD_COND_INITIALIZER;
  Job* job = nullptr;
  int started = 0, wanted = 0, working = 0;
};

inline Pool Pool::pool;

// Guards a state while one task adds to it. On one thread it does nothing.
class Lock {
 public:
  explicit Lock(int threads) : needed(threads > 1) {}

  template <class Work>
  void hold(Work work) {
    if (needed) pthread_mutex_lock(&mutex);
    work();
    if (needed) pthread_mutex_unlock(&mutex);
  }

 private:
  const bool needed;
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
};

INLINE Index size_of(Type type) {
  constexpr Index sizes[] = {4, 2, 2, 8, 8, 4, 2, 1, 1, 1};
  return sizes[type];
}
