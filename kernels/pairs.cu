// LambdaMART's gradients, from pairs of ranked rows. Twin: backends/cpu/pairs.py.
// A row's place is its query's start plus its rank.
#include "random.cuh"
#include "rank_keys.cuh"

constexpr double LOWEST_EXPONENT = -300.0;  // its exponential can still be squared
constexpr double DISTANCE_FLOOR = 0.01;
constexpr double RECIPROCAL_UNIT = 72057594037927936.0;  // 2^56: a query's sum fits an int64

struct alignas(16) Ranked {
  double margin, power, gain, discount;
};

// With each margin's exponential at hand, a pair's sigmoid needs none of its own.
extern "C" __global__ void gather_ranked(const int32* __restrict__ starts,
                                         const int32* __restrict__ query_of_position, int size,
                                         const uint64* __restrict__ keys,
                                         const double* __restrict__ gains,
                                         const double* __restrict__ discounts, Ranked* ranked,
                                         int32* place_of_position) {
  const int64 place = first_index();
  if (place >= size) return;
  const int start = starts[query_of_position[place]];
  const double margin = value_of(keys[place]);
  const double power = portable_exp(at_least(margin - value_of(keys[start]), LOWEST_EXPONENT));
  ranked[place] = {margin, power, gains[position_of(keys[place])], discounts[place - start]};
  if (place_of_position) place_of_position[position_of(keys[place])] = (int32)place;
}

// When a hit moves down to a miss's rank, the sum of precisions changes by the difference of their
// discounts: the hits above a rank divided by it, less the sum of those hits' reciprocal ranks.
extern "C" __global__ void discount_by_precision(const int32* __restrict__ starts, int query_count,
                                                 Ranked* ranked) {
  const int64 query = first_index();
  if (query >= query_count) return;
  int64 hits = 0, reciprocals = 0;
  for (int place = starts[query], rank = 1; place < starts[query + 1]; place++, rank++) {
    ranked[place].discount = (double)hits / rank - (double)reciprocals / RECIPROCAL_UNIT;
    if (ranked[place].gain != 0.0) hits++, reciprocals += (int64)(RECIPROCAL_UNIT / rank);
  }
}

struct Pairing {
  uint64 seed;
  int64 first_row;
  double factor;
  int32 sampled, count, weigh_by_gain, divide_by_distance, normalise, by_precision;
};

// A pair pushes with less than 2^7, so at this scale a query's sums stay below 2^62.
__device__ __forceinline__ double fixed_scale(const Pairing& pairing, int length) {
  const int64 pairs =
      (int64)length * (pairing.sampled ? pairing.count : min(pairing.count, length));
  return __longlong_as_double((int64)(1023 + 55 - (64 - __clzll(pairs))) << 52);
}

struct Push {
  int64 gradient = 0, hessian = 0, total = 0;
};

struct QueryPairs {
  const Ranked* ranked;
  int start, length;
  bool weigh_by_gain, by_precision, divide_by_distance;
  double scale;

  __device__ __forceinline__ QueryPairs(const Pairing& pairing, const int32* starts, int query,
                                        const Ranked* all, const double* best_scores)
      : ranked(all + starts[query]), start(starts[query]), length(starts[query + 1] - start) {
    weigh_by_gain = pairing.weigh_by_gain;
    by_precision = pairing.by_precision;
    divide_by_distance =
        pairing.divide_by_distance && ranked[0].margin != ranked[length - 1].margin;
    scale = fixed_scale(pairing, length);
    if (weigh_by_gain) scale = best_scores[query] > 0.0 ? scale / best_scores[query] : 0.0;
  }

  // On `own`; the other row gets the opposite gradient. Rows of equal gain give zero.
  __device__ __forceinline__ Push push(Ranked own, int rank, int other_rank) const {
    const Ranked other = ranked[other_rank];
    const double lead = own.gain - other.gain;
    if (lead == 0.0) return {};
    double swing = own.discount - other.discount;
    if (by_precision && (lead > 0.0) == (rank > other_rank))  // a hit that moves up counts itself
      swing += 1.0 / (rank + 1.0) - 1.0 / (other_rank + 1.0);
    const double change = weigh_by_gain ? fabs(lead * swing) * scale : scale;
    const double powers = own.power + other.power;
    double divisor = powers * powers;
    if (divide_by_distance) divisor *= fabs(own.margin - other.margin) + DISTANCE_FLOOR;
    const double common = change / divisor * (lead > 0.0 ? other.power : own.power);
    const int64 size = (int64)(common * powers);
    return {lead > 0.0 ? -size : size, (int64)(common * (lead > 0.0 ? own.power : other.power)),
            size};
  }

  // The total takes each pair once, from its upper row.
  __device__ __forceinline__ Push push_range(int rank, int first, int last) const {
    const Ranked own = ranked[rank];
    Push sum;
#pragma unroll 2
    for (int other = first; other < last; other++) {
      const Push pair = push(own, rank, other);
      sum.gradient += pair.gradient;
      sum.hessian += pair.hessian;
      if (other > rank) sum.total += pair.total;
    }
    return sum;
  }
};

// Each row sums its own pairs, so a pair is worked out twice but needs no atomics.
// A top row stops at rank `reach`, and leaves the rest of a long query to push_far_pairs.
extern "C" __global__ void push_near_pairs(const Pairing* pairing, const int32* __restrict__ starts,
                                           const int32* __restrict__ query_of_position, int size,
                                           int reach, const Ranked* __restrict__ ranked,
                                           const double* __restrict__ best_scores, int64* pushes,
                                           int64* totals) {
  const int64 place = first_index();
  if (place >= size) return;
  const int query = query_of_position[place];
  const QueryPairs pairs(*pairing, starts, query, ranked, best_scores);
  const int rank = (int)place - pairs.start;
  const Push sum =
      pairs.push_range(rank, 0, min(pairs.length, rank < pairing->count ? reach : pairing->count));
  pushes[2 * place] = sum.gradient;
  pushes[2 * place + 1] = sum.hessian;
  if (sum.total) atomic_add(totals + query, sum.total);
}

// A warp takes one of `stretches` [count, 2]: a query, and the first of up to `reach` partners.
extern "C" __global__ void push_far_pairs(const Pairing* pairing, const int32* __restrict__ starts,
                                          const int32* __restrict__ stretches, int stretch_count,
                                          int reach, const Ranked* __restrict__ ranked,
                                          const double* __restrict__ best_scores, int64* pushes,
                                          int64* totals) {
  const int64 stretch = first_index() / WARP_LANES;
  if (stretch >= stretch_count) return;
  const int query = stretches[2 * stretch], first = stretches[2 * stretch + 1];
  const QueryPairs pairs(*pairing, starts, query, ranked, best_scores);
  const int last = first + min(reach, pairs.length - first);
  const int top = min(pairing->count, pairs.length);
  for (int rank = threadIdx.x % WARP_LANES; rank < top; rank += WARP_LANES) {
    const Push sum = pairs.push_range(rank, first, last);
    atomic_add(pushes + 2ll * (pairs.start + rank), sum.gradient);
    atomic_add(pushes + 2ll * (pairs.start + rank) + 1, sum.hessian);
    atomic_add(totals + query, sum.total);
  }
}

// In the best ranking a row's equals lie together, so a partner is drawn from either side of them.
extern "C" __global__ void push_sampled_pairs(
    const Pairing* pairing, const int32* __restrict__ starts,
    const int32* __restrict__ query_of_position, int size, const int32* __restrict__ rows,
    const int32* round_counter, const uint64* __restrict__ best_keys,
    const int32* __restrict__ place_of_position, const Ranked* __restrict__ ranked,
    const double* __restrict__ best_scores, int64* pushes) {
  const int64 best_place = first_index();
  if (best_place >= size) return;
  const QueryPairs pairs(*pairing, starts, query_of_position[best_place], ranked, best_scores);
  const uint64* best = best_keys + pairs.start;
  const uint64 key = best_keys[best_place];
  const int above = count_below(best, pairs.length, key >> 32 << 32);
  const int equals = count_below(best, pairs.length, key | 0xffffffffu) - above;
  if (equals == pairs.length) return;
  const int position = position_of(key);
  const int64 place = place_of_position[position];
  const uint64 row_key = random_bits(stream_key(pairing->seed, RANK_PAIRS, *round_counter, 0),
                                     pairing->first_row + (rows ? rows[position] : position));
  for (int draw = 0; draw < pairing->count; draw++) {
    const int drawn = random_below(random_bits(row_key, draw), pairs.length - equals);
    const int64 other =
        place_of_position[position_of(best[drawn < above ? drawn : drawn + equals])];
    const Push pair = pairs.push(ranked[place], place - pairs.start, other - pairs.start);
    atomic_add(pushes + 2 * place, pair.gradient);
    atomic_add(pushes + 2 * place + 1, pair.hessian);
    atomic_add(pushes + 2 * other, -pair.gradient);
    atomic_add(pushes + 2 * other + 1, pair.hessian);
  }
}

extern "C" __global__ void write_rank_gradients(
    const Pairing* pairing, const int32* __restrict__ starts,
    const int32* __restrict__ query_of_position, int size, const int32* __restrict__ rows,
    const uint64* __restrict__ keys, const int64* __restrict__ pushes,
    const int64* __restrict__ totals, float2* gradients) {
  const int64 place = first_index();
  if (place >= size) return;
  const int query = query_of_position[place];
  const double scale = fixed_scale(*pairing, starts[query + 1] - starts[query]);
  const double total = (double)totals[query] * 2.0 / scale;
  double factor = pairing->factor / scale;
  if (pairing->normalise && pairing->sampled) factor /= pairing->count;
  if (pairing->normalise && total > 0.0) factor *= portable_log(total + 1.0) * LOG2_E / total;
  const int position = position_of(keys[place]);
  gradients[rows ? rows[position] : position] =
      make_float2(narrowed((double)pushes[2 * place] * factor),
                  narrowed((double)pushes[2 * place + 1] * factor * 2.0));
}
