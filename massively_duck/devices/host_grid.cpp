// Runs a grid of blocks, each on a thread of its own. There is no pool, so a fork is always safe.
#define _XOPEN_SOURCE 700
#undef _FORTIFY_SOURCE  // It would take a jump to another fibre's stack for a fault.
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdlib.h>
#include <time.h>

typedef void (*Entry)(const void* arguments, Block* block);
enum Failure { NONE, NO_MEMORY, DEADLOCK, STOPPED };

// The launching thread asks this often whether to stop. Python runs its signal handlers only on that thread.
constexpr long long SECOND_NS = 1000000000, ASK_EVERY_NS = SECOND_NS / 50;

struct Grid {
  int (*is_interrupted)();
  long long next_ask_ns;
  bool stopped;
  pthread_mutex_t lock;
  pthread_cond_t all_ended;
  unsigned ended, blocks;
  alignas(64) unsigned morsels_taken;
};

struct Job {
  Block block;  // First, so that a block's address is its job's.
  Grid* grid;
  Entry entry;
  const void* arguments;
  unsigned shared_bytes;
  bool on_launching_thread;
  Failure failure;
  jmp_buf end;
};

static long long now_ns(clockid_t clock) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * SECOND_NS + now.tv_nsec;
}

static void ask_if_due(Grid* grid) {
  if (grid->stopped || now_ns(CLOCK_MONOTONIC) < grid->next_ask_ns) return;
  if (grid->is_interrupted()) __atomic_store_n(&grid->stopped, true, __ATOMIC_RELAXED);
  grid->next_ask_ns = now_ns(CLOCK_MONOTONIC) + ASK_EVERY_NS;
}

static bool must_stop(Job* job) {
  if (job->on_launching_thread) ask_if_due(job->grid);
  return __atomic_load_n(&job->grid->stopped, __ATOMIC_RELAXED);
}

#ifdef EMULATOR
#include <string.h>
#include <ucontext.h>

enum { WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 256 * 1024 };

struct Barrier { unsigned arrived, generation; };

struct Fibres {
  Job* job;
  jmp_buf scheduler, fibre[MAX_THREADS];
  bool finished[MAX_THREADS];
  unsigned progress;
  Barrier block, warp[MAX_THREADS / WARP];
  // Two sets of mailboxes, so that a lane may start the next shuffle while others still read this one.
  unsigned long long mailbox[2][MAX_THREADS];
};

static __thread Fibres* fibres;

// `swapcontext` makes a system call to save the signal mask, which would be most of an emulated kernel's time.
static void switch_fibre(jmp_buf from, jmp_buf to) {
  if (!_setjmp(from)) _longjmp(to, 1);
}

static void wait_at(Barrier* barrier, unsigned parties) {
  unsigned generation = barrier->generation, me = fibres->job->block.thread.x;
  fibres->progress++;
  if (++barrier->arrived == parties) *barrier = {0, generation + 1};
  while (barrier->generation == generation) switch_fibre(fibres->fibre[me], fibres->scheduler);
}

// The scheduler does the asking, since Python cannot be called on a fibre's stack.
static void yield(Block* block) {
  fibres->progress++;
  switch_fibre(fibres->fibre[block->thread.x], fibres->scheduler);
}

static void block_barrier(Block* block) { wait_at(&fibres->block, block->threads.x); }

static unsigned long long warp_exchange(Block* block, unsigned long long value, unsigned from_lane) {
  unsigned me = block->thread.x;
  Barrier* barrier = &fibres->warp[me / WARP];
  unsigned long long* mailbox = fibres->mailbox[barrier->generation & 1];
  mailbox[me] = value;
  wait_at(barrier, WARP);
  return mailbox[me / WARP * WARP + from_lane % WARP];
}

static void run_fibre() {
  Job* job = fibres->job;
  job->entry(job->arguments, &job->block);
  fibres->finished[job->block.thread.x] = true;
  fibres->progress++;
  _longjmp(fibres->scheduler, 1);
}

static void start_fibre(char* stack) {
  ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = stack;
  start.uc_stack.ss_size = STACK_BYTES;
  start.uc_link = 0;
  makecontext(&start, run_fibre, 0);
  if (!_setjmp(fibres->scheduler)) setcontext(&start);
}

static Failure schedule(Job* job, char* stacks) {
  unsigned threads = job->block.threads.x;
  for (bool have_started = false;; have_started = true) {
    Fibres* mine = fibres;
    if (must_stop(job)) return STOPPED;
    fibres = mine;  // A signal handler may have run another grid.
    unsigned before = fibres->progress, waiting = 0;
    for (unsigned t = 0; t < threads; t++) {
      if (fibres->finished[t]) continue;
      job->block.thread.x = t;
      if (have_started) switch_fibre(fibres->scheduler, fibres->fibre[t]);
      else start_fibre(stacks + (size_t)t * STACK_BYTES);
      waiting += !fibres->finished[t];
    }
    if (!waiting) return NONE;
    if (fibres->progress == before) return DEADLOCK;
  }
}

static Failure run_threads(Job* job) {
  // A GPU's shared memory starts with whatever was there.
  memset(job->block.shared, 0xA5, job->shared_bytes);
  job->block.poll = yield;
  job->block.barrier = block_barrier;
  job->block.exchange = warp_exchange;
  Fibres* mine = fibres = (Fibres*)calloc(1, sizeof(Fibres));
  char* stacks = (char*)malloc((size_t)job->block.threads.x * STACK_BYTES);
  if (fibres) fibres->job = job;
  Failure failure = fibres && stacks ? schedule(job, stacks) : NO_MEMORY;
  free(stacks);
  free(mine);
  return failure;
}
#else
static void end_if_stopped(Block* block) {
  if (must_stop((Job*)block)) _longjmp(((Job*)block)->end, 1);
}

static Failure run_threads(Job* job) {
  job->block.poll = end_if_stopped;
  if (_setjmp(job->end)) return STOPPED;
  job->entry(job->arguments, &job->block);
  return NONE;
}
#endif

static void run_block(Job* job) {
  job->block.shared = malloc(job->shared_bytes + 1);
  job->failure = job->block.shared ? run_threads(job) : NO_MEMORY;
  free(job->block.shared);
  Grid* grid = job->grid;
  pthread_mutex_lock(&grid->lock);
  if (++grid->ended == grid->blocks) pthread_cond_signal(&grid->all_ended);
  pthread_mutex_unlock(&grid->lock);
}

// On a busy machine a new thread waits milliseconds for a core, so the launching thread takes back a job that has not
// been begun. Whichever of the two comes second gets nothing, and frees the ticket.
static Job* claim(Job** ticket) {
  Job* job = __atomic_exchange_n(ticket, (Job*)0, __ATOMIC_ACQ_REL);
  if (!job) free(ticket);
  return job;
}

static void* run_if_unclaimed(void* ticket) {
  if (Job* job = claim((Job**)ticket)) run_block(job);
  return 0;
}

struct Worker { Job job; pthread_t thread; Job** ticket; bool has_thread; };

static void start_thread(Worker* worker, const pthread_attr_t* attributes) {
  if (!(worker->ticket = (Job**)malloc(sizeof(Job*)))) return;
  *worker->ticket = &worker->job;
  worker->has_thread = !pthread_create(&worker->thread, attributes, run_if_unclaimed, worker->ticket);
  if (!worker->has_thread) free(worker->ticket);
}

static void wait_for_blocks(Grid* grid) {
  for (;; ask_if_due(grid)) {
    long long until_ns = now_ns(CLOCK_REALTIME) + ASK_EVERY_NS;
    timespec until = {until_ns / SECOND_NS, until_ns % SECOND_NS};
    pthread_mutex_lock(&grid->lock);
    if (grid->ended < grid->blocks) pthread_cond_timedwait(&grid->all_ended, &grid->lock, &until);
    bool done = grid->ended == grid->blocks;
    pthread_mutex_unlock(&grid->lock);
    if (done) return;
  }
}

// Linux often starts a thread on its parent's core, and a kernel is over before it would be moved.
static void keep_off_this_core(pthread_attr_t* attributes) {
#ifdef __GLIBC__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) || CPU_COUNT(&cores) < 2) return;
  CPU_CLR(sched_getcpu(), &cores);
  pthread_attr_setaffinity_np(attributes, sizeof cores, &cores);
#endif
}

struct FillArgs { char* start; unsigned long long bytes, byte; };

extern "C" void fill_bytes(const FillArgs* a, Block* block) {
  const size_t from = a->bytes * block->block.x / block->blocks.x, to = a->bytes * (block->block.x + 1) / block->blocks.x;
  __builtin_memset(a->start + from, a->byte, to - from);
}

extern "C" int run_grid(Entry entry, const void* arguments, unsigned blocks, unsigned threads, unsigned shared_bytes,
                        int (*is_interrupted)()) {
  Worker* workers = (Worker*)calloc(blocks, sizeof(Worker));
  if (!workers) return NO_MEMORY;
  Grid grid = {is_interrupted, now_ns(CLOCK_MONOTONIC) + ASK_EVERY_NS, false,
               PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0, blocks};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (blocks > 1) keep_off_this_core(&attributes);
  for (unsigned b = 0; b < blocks; b++) {
    workers[b].job = {{{0}, {b}, {threads}, {blocks}, &grid.morsels_taken}, &grid, entry, arguments, shared_bytes};
    if (b) start_thread(&workers[b], &attributes);
  }
  pthread_attr_destroy(&attributes);
  for (unsigned b = 0; b < blocks; b++) {
    if (workers[b].has_thread) {
      if (!claim(workers[b].ticket)) continue;
      pthread_detach(workers[b].thread);
      workers[b].has_thread = false;
    }
    workers[b].job.on_launching_thread = true;
    run_block(&workers[b].job);
  }
  wait_for_blocks(&grid);
  int failure = NONE;
  for (unsigned b = 0; b < blocks; b++) {
    if (workers[b].has_thread) pthread_join(workers[b].thread, 0);
    if (workers[b].job.failure) failure = workers[b].job.failure;
  }
  pthread_cond_destroy(&grid.all_ended);
  pthread_mutex_destroy(&grid.lock);
  free(workers);
  return grid.stopped ? STOPPED : failure;
}
