// Runs a launch one block at a time, with its threads as fibers in a seeded random order.
// Kernels are compiled with g++'s sanitizer hooks, which end here instead of in its libraries.
#include "runtime.h"

#include <stdio.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "fibers.h"
#include "shared_memory.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

struct Range {
  char *begin, *end;

  long size() const { return end - begin; }
  bool holds(const char* address, long bytes) const {
    return address >= begin && address + bytes <= end;
  }
};

// Mirrored by `_Launch` in kernels.py.
struct Launch {
  void (*kernel)(const Bits*);
  const Bits* arguments;
  const Range* arrays;
  long array_count;
  char *image, *static_shared, *image_end;
  uint3 grid, block;
  long dynamic_shared_bytes, shared_limit;
  Bits seed;
  long fault_offset;  // out: the faulting instruction, within the image
};

char* dynamic_shared;

namespace {

constexpr int LANES = 32, MAX_THREADS = 1024;
constexpr Bits POISON = 0x7ff7a5a57ff7a5a5;  // NaN as a float or a double, and a wild index

struct Thread {
  uint3 index;
  char* stack;  // null until the thread starts
  void* saved_frame;
  Exchange exchange;
  unsigned mask;
  int source;
  Bits offered, received;
};

struct Warp {
  unsigned live, waiting;
  unsigned short phase;
};

struct Barrier {
  int line, waiting, in_favour;
  BarrierVotes outcome;
};

Launch* launch;
Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / LANES];
Barrier block_barrier;
int current, live_count, warp_count;
int ready[MAX_THREADS], ready_count;
std::vector<char*> all_stacks, idle_stacks;
void* host_frame;
char fault[200];
Bits random_state;

Range constants, static_range, dynamic_range;
SharedHistory history;
unsigned phase;

unsigned random_below(unsigned size) {
  random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
  return (random_state >> 32) * size >> 32;
}

template <class Item>
void shuffle(Item* items, unsigned count) {
  for (unsigned i = 1; i < count; i++) std::swap(items[i], items[random_below(i + 1)]);
}

template <class Visit>
void for_each_lane(unsigned lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

[[noreturn]] void return_to_host() {
  void* abandoned;
  switch_stack(&abandoned, host_frame);
  __builtin_unreachable();
}

[[noreturn]] void fail(const char* what, void* caller = nullptr) {
  snprintf(fault, sizeof fault, "%s in thread %d of block (%u, %u, %u)", what, current, blockIdx.x,
           blockIdx.y, blockIdx.z);
  launch->fault_offset = caller ? (char*)caller - 1 - launch->image : 0;
  return_to_host();
}

// Scheduling. `ready` is a stack, so a warp runs far ahead of the others: that is both fast and
// the order most likely to expose a missing barrier.

void ready_lanes(int warp, unsigned lanes) {
  const int first = ready_count;
  for_each_lane(lanes, [&](int lane) { ready[ready_count++] = warp * LANES + lane; });
  shuffle(ready + first, ready_count - first);
}

void ready_live_threads() {
  int order[MAX_THREADS / LANES];
  std::iota(order, order + warp_count, 0);
  shuffle(order, warp_count);
  for (int i = 0; i < warp_count; i++) ready_lanes(order[i], warps[order[i]].live);
}

Thread& take_next_thread() {
  if (!ready_count) fail("deadlock from a divergent barrier or a wrong warp mask");
  current = ready[--ready_count];
  threadIdx = threads[current].index;
  return threads[current];
}

void run_threads();

void resume(Thread& next, void** save_to) {
  if (!next.stack) {
    if (idle_stacks.empty()) idle_stacks.push_back(all_stacks.emplace_back(allocate_stack()));
    next.stack = idle_stacks.back();
    idle_stacks.pop_back();
    next.saved_frame = first_frame(next.stack, run_threads);
  }
  switch_stack(save_to, next.saved_frame);
}

void suspend() {
  Thread& self = threads[current];
  Thread& next = take_next_thread();
  if (&next != &self) resume(next, &self.saved_frame);
}

void open_barrier_if_full() {
  if (!block_barrier.waiting || block_barrier.waiting != live_count) return;
  block_barrier = {0, 0, 0, {block_barrier.in_favour, live_count}};
  phase++;
  ready_live_threads();
}

// Completes the exchange that `lane` waits in, once all live lanes of its mask wait in it too.
void complete_exchange_if_full(int warp_index, int lane) {
  Warp& warp = warps[warp_index];
  Thread* lanes = threads + warp_index * LANES;
  const Exchange kind = lanes[lane].exchange;
  const unsigned mask = lanes[lane].mask, group = mask & warp.live;
  if ((warp.waiting & group) != group) return;
  bool agreed = true;
  Bits ballot = 0;
  for_each_lane(group, [&](int other) {
    agreed &= lanes[other].mask == mask && lanes[other].exchange == kind;
    ballot |= (lanes[other].offered & 1) << other;
  });
  if (!agreed) return;
  for_each_lane(group, [&](int index) {
    Thread& member = lanes[index];
    if (kind == Exchange::SHUFFLE) {
      member.received = group >> member.source & 1 ? lanes[member.source].offered : POISON;
    } else if (kind == Exchange::MATCH) {
      member.received = 0;
      for_each_lane(group, [&](int other) {
        member.received |= (Bits)(lanes[other].offered == member.offered) << other;
      });
    } else {
      member.received = ballot;
    }
  });
  warp.waiting &= ~group;
  if (kind == Exchange::SYNC) warp.phase++;  // the other exchanges do not order memory
  ready_lanes(warp_index, group);
}

void retire_current_thread() {
  Warp& warp = warps[current / LANES];
  warp.live &= ~(1u << lane());
  live_count--;
  for_each_lane(warp.waiting, [&](int lane) {
    if (warp.waiting >> lane & 1) complete_exchange_if_full(current / LANES, lane);
  });
  open_barrier_if_full();
}

// A fiber's body. Threads that never wait all run on one stack, with no switch between them.
void run_threads() {
  char* const stack = threads[current].stack;
  while (true) {
    launch->kernel(launch->arguments);
    retire_current_thread();
    if (!live_count) return_to_host();
    Thread& next = take_next_thread();
    if (next.stack) {
      idle_stacks.push_back(stack);
      void* abandoned;
      switch_stack(&abandoned, next.saved_frame);
    }
    next.stack = stack;
  }
}

void run_block(int thread_count) {
  for (int thread = 0; thread < thread_count; thread++) threads[thread].stack = nullptr;
  for (int warp = 0; warp < warp_count; warp++) {
    warps[warp] = {~0u >> std::max(0, (warp + 1) * LANES - thread_count), 0, 0};
  }
  idle_stacks.assign(all_stacks.rbegin(), all_stacks.rend());
  block_barrier = {};
  live_count = thread_count;
  ready_count = 0;
  history.start_block(++phase);
  ready_live_threads();
  resume(take_next_thread(), &host_frame);
}

void check_shared(long offset, long size, Access kind, void* caller) {
  const Touch now{phase, warps[current / LANES].phase, (unsigned short)current,
                  kind == Access::ATOMIC};
  if (const char* found = history.touch(offset, size, kind, now)) fail(found, caller);
}

void check_global(const char* address, long size, Access kind, void* caller) {
  static long last_array_of_site[256];
  long& array = last_array_of_site[(long)caller % 251];
  if (array >= launch->array_count || !launch->arrays[array].holds(address, size)) {
    array = 0;
    while (array < launch->array_count && !launch->arrays[array].holds(address, size)) array++;
    if (array == launch->array_count) {
      fail(kind == Access::READ ? "out-of-bounds read" : "out-of-bounds write", caller);
    }
  }
  // Now and then another thread cuts in, so that a plain += loses updates as it would on a GPU.
  if (kind == Access::WRITE && ready_count && !random_below(16)) {
    ready[ready_count] = ready[ready_count - 1];
    ready[ready_count++ - 1] = current;
    suspend();
  }
}

}  // namespace

int lane() { return current % LANES; }

BarrierVotes barrier(int line, bool vote) {
  if (block_barrier.waiting && block_barrier.line != line) fail("divergent __syncthreads");
  block_barrier.line = line;
  block_barrier.waiting++;
  block_barrier.in_favour += vote;
  open_barrier_if_full();
  suspend();
  return block_barrier.outcome;
}

Bits exchange(Exchange kind, unsigned mask, Bits value, int source) {
  if (!(mask >> lane() & 1)) fail("the calling lane is missing from the warp mask");
  Thread& self = threads[current];
  self.exchange = kind;
  self.mask = mask;
  self.source = source;
  self.offered = value;
  warps[current / LANES].waiting |= 1u << lane();
  complete_exchange_if_full(current / LANES, lane());
  suspend();
  return self.received;
}

void check_access(const void* location, long size, Access kind, void* caller) {
  const char* address = (const char*)location;
  char* const stack = threads[current].stack;
  if (Range{stack, stack + STACK_BYTES}.holds(address, size)) return;
  if (dynamic_range.holds(address, size)) {
    check_shared(address - dynamic_range.begin, size, kind, caller);
  } else if (static_range.holds(address, size)) {
    const long first_offset = launch->shared_limit + (long)static_range.begin % 4;
    check_shared(first_offset + (address - static_range.begin), size, kind, caller);
    if (launch->dynamic_shared_bytes == launch->shared_limit) fail("too much shared memory", caller);
  } else if (kind != Access::READ || !constants.holds(address, size)) {
    check_global(address, size, kind, caller);
  }
}

// Returns the first fault, or null.
extern "C" EMULATOR_EXPORT const char* run_launch(Launch* request) {
  alignas(256) static char dynamic_storage[256 << 10];
  launch = request;
  random_state = launch->seed;
  fault[0] = 0;
  gridDim = launch->grid;
  blockDim = launch->block;
  dynamic_shared = dynamic_storage;
  dynamic_range = {dynamic_shared, dynamic_shared + launch->dynamic_shared_bytes};
  static_range = {launch->static_shared, launch->image_end};
  constants = {launch->image, launch->static_shared};
  history.cover(launch->shared_limit + static_range.size() + 4);

  const unsigned thread_count = blockDim.x * blockDim.y * blockDim.z;
  warp_count = (thread_count + LANES - 1) / LANES;
  const auto position = [](unsigned index, uint3 extent) {
    return uint3{index % extent.x, index / extent.x % extent.y, index / extent.x / extent.y};
  };
  for (unsigned i = 0; i < thread_count; i++) threads[i].index = position(i, blockDim);

  std::vector<unsigned> blocks(gridDim.x * gridDim.y * gridDim.z);
  std::iota(blocks.begin(), blocks.end(), 0);
  shuffle(blocks.data(), blocks.size());
  for (unsigned block : blocks) {
    blockIdx = position(block, gridDim);
    run_block(thread_count);
    if (fault[0]) return fault;
  }
  return nullptr;
}

#define CALLER __builtin_return_address(0)
#define HOOK extern "C" EMULATOR_EXPORT __attribute__((flatten)) void

// The block and thread indices are the only variables of the runtime that kernels read.
static bool is_builtin(const void* address) {
  const auto within = [&](const uint3& index) {
    return (unsigned long)((const char*)address - (const char*)&index) < sizeof index;
  };
  return within(threadIdx) || within(blockIdx) || within(blockDim) || within(gridDim) ||
         address == &dynamic_shared;
}

#define ACCESS_HOOKS(name, size, ...)                                   \
  HOOK __tsan_read##name(void* address, ##__VA_ARGS__) {                \
    if (!is_builtin(address)) check_access(address, size, Access::READ, CALLER); \
  }                                                                     \
  HOOK __tsan_write##name(void* address, ##__VA_ARGS__) {               \
    check_access(address, size, Access::WRITE, CALLER);                 \
  }
#define UNDEFINED_HOOK(name, what) \
  HOOK __ubsan_handle_##name() { fail(what, CALLER); }

ACCESS_HOOKS(1, 1)
ACCESS_HOOKS(2, 2)
ACCESS_HOOKS(4, 4)
ACCESS_HOOKS(8, 8)
ACCESS_HOOKS(16, 16)
ACCESS_HOOKS(_range, bytes, long bytes)
HOOK __tsan_init() {}

UNDEFINED_HOOK(out_of_bounds, "out-of-bounds array index")
UNDEFINED_HOOK(type_mismatch_v1, "misaligned access")
UNDEFINED_HOOK(add_overflow, "signed overflow")
UNDEFINED_HOOK(sub_overflow, "signed overflow")
UNDEFINED_HOOK(mul_overflow, "signed overflow")
UNDEFINED_HOOK(negate_overflow, "signed overflow")
UNDEFINED_HOOK(divrem_overflow, "integer division by zero")
UNDEFINED_HOOK(shift_out_of_bounds, "shift by the type's width or more")
UNDEFINED_HOOK(float_cast_overflow, "cast of a float that the integer cannot hold")

}  // namespace emulator
