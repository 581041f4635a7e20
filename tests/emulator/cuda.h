// The part of CUDA C++ that kernels may use, for g++. As under NVRTC, there are no system headers.
// Only overloads that CUDA has are here. exp and log are left out: theirs would differ from NumPy's.
#pragma once
#include "runtime.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition)
// Blocks run one at a time, so the module's zero-initialised data can be their shared memory.
#define __shared__ static

#define UNCHECKED __attribute__((no_sanitize("thread"), noinline))

typedef unsigned long size_t;
constexpr int warpSize = 32;

// Vectors

#define VECTOR_2(name, T)                            \
  struct __align__(2 * sizeof(T)) name { T x, y; };  \
  inline name make_##name(T x, T y) { return {x, y}; }
#define VECTOR_4(name, T)                                  \
  struct __align__(4 * sizeof(T)) name { T x, y, z, w; };  \
  inline name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }

VECTOR_2(uchar2, unsigned char)
VECTOR_2(short2, short)
VECTOR_2(ushort2, unsigned short)
VECTOR_2(int2, int)
VECTOR_2(uint2, unsigned)
VECTOR_2(longlong2, long long)
VECTOR_2(ulonglong2, unsigned long long)
VECTOR_2(float2, float)
VECTOR_2(double2, double)
VECTOR_4(char4, signed char)
VECTOR_4(uchar4, unsigned char)
VECTOR_4(short4, short)
VECTOR_4(ushort4, unsigned short)
VECTOR_4(int4, int)
VECTOR_4(uint4, unsigned)
VECTOR_4(float4, float)

// Bits

#define BIT_CAST(name, To, From) inline To name(From value) { return __builtin_bit_cast(To, value); }
BIT_CAST(__float_as_int, int, float)
BIT_CAST(__float_as_uint, unsigned, float)
BIT_CAST(__int_as_float, float, int)
BIT_CAST(__uint_as_float, float, unsigned)
BIT_CAST(__double_as_longlong, long long, double)
BIT_CAST(__longlong_as_double, double, long long)

namespace emulator {
inline Bits join(unsigned high, unsigned low) { return (Bits)high << 32 | low; }
}

inline int __double2hiint(double value) { return __double_as_longlong(value) >> 32; }
inline int __double2loint(double value) { return (int)__double_as_longlong(value); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(emulator::join(high, low));
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __clzll(long long bits) { return bits ? __builtin_clzll(bits) : 64; }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (emulator::Bits)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }

inline unsigned __brev(unsigned bits) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; bit++) reversed |= (bits >> bit & 1) << (31 - bit);
  return reversed;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const emulator::Bits bytes = emulator::join(high, low);
  unsigned result = 0;
  for (int byte = 0; byte < 4; byte++) {
    result |= (unsigned)(bytes >> 8 * (selector >> 4 * byte & 7) & 0xff) << 8 * byte;
  }
  return result;
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return emulator::join(high, low) << (shift & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return emulator::join(high, low) >> (shift & 31);
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? __funnelshift_l(low, high, shift) : low;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? __funnelshift_r(low, high, shift) : high;
}

// Arithmetic

#define UNARY(name)                                                  \
  inline double name(double x) { return __builtin_##name(x); }       \
  inline float name(float x) { return __builtin_##name##f(x); }      \
  inline float name##f(float x) { return __builtin_##name##f(x); }
#define BINARY(name, Second, SecondOfFloat)                                           \
  inline double name(double x, Second y) { return __builtin_##name(x, y); }           \
  inline float name(float x, SecondOfFloat y) { return __builtin_##name##f(x, y); }   \
  inline float name##f(float x, SecondOfFloat y) { return __builtin_##name##f(x, y); }
#define PREDICATE(name)                                        \
  inline bool name(double x) { return __builtin_##name(x); }   \
  inline bool name(float x) { return __builtin_##name(x); }

UNARY(fabs) UNARY(sqrt) UNARY(rint) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round)
BINARY(fmin, double, float) BINARY(fmax, double, float) BINARY(fmod, double, float)
BINARY(copysign, double, float) BINARY(nextafter, double, float)
BINARY(ldexp, int, int) BINARY(scalbn, int, int) BINARY(frexp, int*, int*)
PREDICATE(isnan) PREDICATE(isinf) PREDICATE(isfinite) PREDICATE(signbit)

inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline int ilogb(double x) { return __builtin_ilogb(x); }
inline int abs(int x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return x < 0 ? -x : x; }
inline long long llabs(long long x) { return abs(x); }
inline double abs(double x) { return fabs(x); }
inline float abs(float x) { return fabs(x); }

#define ORDERED(Result, A, B)                                                         \
  inline Result min(A a, B b) { return (Result)a < (Result)b ? (Result)a : (Result)b; } \
  inline Result max(A a, B b) { return (Result)a > (Result)b ? (Result)a : (Result)b; }
#define ORDERED_INTEGERS(T) \
  ORDERED(T, T, T) ORDERED(unsigned T, unsigned T, unsigned T) \
  ORDERED(unsigned T, T, unsigned T) ORDERED(unsigned T, unsigned T, T)
#define ORDERED_FLOATS(Result, A, B)                                   \
  inline Result min(A a, B b) { return fmin((Result)a, (Result)b); }   \
  inline Result max(A a, B b) { return fmax((Result)a, (Result)b); }

ORDERED_INTEGERS(int) ORDERED_INTEGERS(long) ORDERED_INTEGERS(long long)
ORDERED_FLOATS(float, float, float) ORDERED_FLOATS(double, double, double)
ORDERED_FLOATS(double, float, double) ORDERED_FLOATS(double, double, float)

// Conversions

namespace emulator {

// The hardware clamps to the integer's range. NaN gives the top bit, or zero from float to 32 bits.
template <class Integer, class Float>
Integer saturate(Float whole) {
  constexpr Integer top_bit = (Integer)(1ull << (8 * sizeof(Integer) - 1));
  constexpr Integer lowest = top_bit < 0 ? top_bit : 0, highest = ~lowest;
  if (isnan(whole)) return sizeof(Integer) == 4 && sizeof(Float) == 4 ? 0 : top_bit;
  if (whole <= (Float)lowest) return lowest;
  return whole >= (Float)highest ? highest : (Integer)whole;
}

}  // namespace emulator

#define TO_INTEGER(name, Integer, Float)                                                \
  inline Integer name##_rn(Float x) { return emulator::saturate<Integer>(rint(x)); }    \
  inline Integer name##_rz(Float x) { return emulator::saturate<Integer>(trunc(x)); }   \
  inline Integer name##_rd(Float x) { return emulator::saturate<Integer>(floor(x)); }   \
  inline Integer name##_ru(Float x) { return emulator::saturate<Integer>(ceil(x)); }
#define NEAREST(name, To, From) inline To name##_rn(From x) { return (To)x; }

TO_INTEGER(__float2int, int, float)
TO_INTEGER(__float2uint, unsigned, float)
TO_INTEGER(__float2ll, long long, float)
TO_INTEGER(__float2ull, unsigned long long, float)
TO_INTEGER(__double2int, int, double)
TO_INTEGER(__double2uint, unsigned, double)
TO_INTEGER(__double2ll, long long, double)
TO_INTEGER(__double2ull, unsigned long long, double)
NEAREST(__int2float, float, int)
NEAREST(__uint2float, float, unsigned)
NEAREST(__ll2float, float, long long)
NEAREST(__int2double, double, int)
NEAREST(__uint2double, double, unsigned)
NEAREST(__ll2double, double, long long)
NEAREST(__ull2double, double, unsigned long long)
NEAREST(__double2float, float, double)

inline long long llrint(double x) { return __double2ll_rn(x); }
inline float __double2float_rd(double x) {
  return (float)x > x ? nextafterf((float)x, -__builtin_inff()) : (float)x;
}
inline float __double2float_ru(double x) { return -__double2float_rd(-x); }

// Memory

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldca(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
namespace emulator {
template <class T> struct Exactly { typedef T Type; };
}
template <class T> void __stcg(T* address, typename emulator::Exactly<T>::Type x) { *address = x; }
template <class T> void __stcs(T* address, typename emulator::Exactly<T>::Type x) { *address = x; }

inline void __threadfence() {}
inline void __threadfence_block() {}

#define ATOMIC(name, T, updated, ...)                                                      \
  UNCHECKED inline T name(T* address, ##__VA_ARGS__, T value) {                            \
    emulator::check_access(address, sizeof(T), emulator::Access::ATOMIC,                   \
                           __builtin_return_address(0));                                   \
    const T old = *address;                                                                \
    *address = (updated);                                                                  \
    return old;                                                                            \
  }
#define BIT_ATOMICS(T)                    \
  ATOMIC(atomicMin, T, min(old, value))   \
  ATOMIC(atomicMax, T, max(old, value))   \
  ATOMIC(atomicAnd, T, old & value)       \
  ATOMIC(atomicOr, T, old | value)        \
  ATOMIC(atomicXor, T, old ^ value)
#define WORD_ATOMICS(T)                                 \
  BIT_ATOMICS(T)                                        \
  ATOMIC(atomicAdd, T, (T)((emulator::Bits)old + value)) \
  ATOMIC(atomicExch, T, value)                          \
  ATOMIC(atomicCAS, T, old == expected ? value : old, T expected)

WORD_ATOMICS(int) WORD_ATOMICS(unsigned) WORD_ATOMICS(unsigned long long) BIT_ATOMICS(long long)
ATOMIC(atomicSub, int, (int)((unsigned)old - value))
ATOMIC(atomicSub, unsigned, old - value)
ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
ATOMIC(atomicAdd, float, old + value)
ATOMIC(atomicAdd, double, old + value)
ATOMIC(atomicExch, float, value)

// Blocks and warps

inline void __syncthreads(int line = __builtin_LINE()) { emulator::barrier(line, false); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
  return emulator::barrier(line, vote).in_favour;
}
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
  return __syncthreads_count(vote, line) != 0;
}
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) {
  return !__syncthreads_or(!vote, line);
}

inline void __syncwarp(unsigned mask = ~0u) {
  emulator::exchange(emulator::Exchange::SYNC, mask, 0, 0);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
  return emulator::exchange(emulator::Exchange::BALLOT, mask, vote != 0, 0);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return !__any_sync(mask, !vote); }
// No lanes are promised to run together, so the least that the hardware may answer.
inline unsigned __activemask() { return 1u << emulator::lane(); }

namespace emulator {

template <class T> union Word { Bits bits; T value; };

template <class T>
UNCHECKED Bits to_bits(T value) {
  Word<T> word{0};
  word.value = value;
  return word.bits;
}

template <class T>
UNCHECKED T shuffle(unsigned mask, T value, int source) {
  return Word<T>{exchange(Exchange::SHUFFLE, mask, to_bits(value), source)}.value;
}

}  // namespace emulator

#define WARP_FUNCTIONS(T)                                                                   \
  inline T __shfl_sync(unsigned mask, T value, int source, int width = 32) {                \
    return emulator::shuffle(mask, value, (emulator::lane() & -width) | (source & (width - 1))); \
  }                                                                                         \
  inline T __shfl_up_sync(unsigned mask, T value, int delta, int width = 32) {              \
    const int lane = emulator::lane();                                                      \
    return emulator::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);     \
  }                                                                                         \
  inline T __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {            \
    const int lane = emulator::lane();                                                      \
    return emulator::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane); \
  }                                                                                         \
  inline T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {              \
    const int lane = emulator::lane(), other = lane ^ flip;                                 \
    return emulator::shuffle(mask, value, other / width <= lane / width ? other : lane);    \
  }                                                                                         \
  inline unsigned __match_any_sync(unsigned mask, T value) {                                \
    return emulator::exchange(emulator::Exchange::MATCH, mask, emulator::to_bits(value), 0); \
  }

WARP_FUNCTIONS(int) WARP_FUNCTIONS(unsigned) WARP_FUNCTIONS(long long)
WARP_FUNCTIONS(unsigned long long) WARP_FUNCTIONS(float) WARP_FUNCTIONS(double)

#undef VECTOR_2
#undef VECTOR_4
#undef BIT_CAST
#undef UNARY
#undef BINARY
#undef PREDICATE
#undef ORDERED
#undef ORDERED_INTEGERS
#undef ORDERED_FLOATS
#undef TO_INTEGER
#undef NEAREST
#undef ATOMIC
#undef BIT_ATOMICS
#undef WORD_ATOMICS
#undef WARP_FUNCTIONS
#undef UNCHECKED
