// What compiled kernels may ask of the emulator's runtime.
#pragma once

#define EMULATOR_EXPORT __attribute__((visibility("default")))

struct uint3 {
  unsigned x, y, z;
};

EMULATOR_EXPORT extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

typedef unsigned long long Bits;

enum class Access { READ, WRITE, ATOMIC };
enum class Exchange { SHUFFLE, BALLOT, MATCH, SYNC };

struct BarrierVotes {
  int in_favour, threads;
};

EMULATOR_EXPORT extern char* dynamic_shared;

// The calling thread's position in its warp.
EMULATOR_EXPORT int lane();

// Waits until every live thread of the block has reached the barrier on this line.
EMULATOR_EXPORT BarrierVotes barrier(int line, bool vote);

// Waits for the live lanes of `mask`. Only a shuffle has a `source` lane.
EMULATOR_EXPORT Bits exchange(Exchange kind, unsigned mask, Bits value, int source);

EMULATOR_EXPORT void check_access(const void* address, long size, Access kind, void* caller);

}  // namespace emulator
