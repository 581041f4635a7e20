// Cox's partial likelihood, with Breslow's rule for ties. Twin: backends/cpu/cox.py.
// A step is a time with events. A row is at risk up to its own step, which is -1 if there is none.
#include "losses.cuh"
#include "sums.cuh"

constexpr double LARGEST_MARGIN = 150.0;  // the square of its exponential leaves room for weights

__device__ __forceinline__ double bounded(double margin) {
  return at_most(at_least(margin, -LARGEST_MARGIN), LARGEST_MARGIN);
}

__device__ __forceinline__ double row_risk(const double* margins, const double* weights,
                                           int64 row) {
  return portable_exp(bounded(margins[row])) * (weights ? weights[row] : 1.0);
}

// Positive doubles order as their bits do.
extern "C" __global__ void find_largest_risks(const int32* __restrict__ step_of_row,
                                              const double* __restrict__ margins,
                                              const double* __restrict__ weights, int64 row_count,
                                              uint64* largest) {
  const int64 row = first_index();
  if (row >= row_count || step_of_row[row] < 0) return;
  atomicMax(largest + step_of_row[row],
            (uint64)__double_as_longlong(row_risk(margins, weights, row)));
}

// Each step's risks are summed in a fixed point of its own, so the order of rows cannot matter.
extern "C" __global__ void add_risks(const int32* __restrict__ step_of_row,
                                     const double* __restrict__ margins,
                                     const double* __restrict__ weights, int64 row_count,
                                     const double* __restrict__ largest,
                                     const double* __restrict__ units, int64* totals) {
  const int64 row = first_index();
  if (row >= row_count || step_of_row[row] < 0) return;
  const int step = step_of_row[row];
  atomic_add(totals + step, (int64)(row_risk(margins, weights, row) / largest[step] * units[step]));
}

// From the last step to the first, so that a running sum gives the risk sets.
extern "C" __global__ void list_risks(const int64* __restrict__ totals,
                                      const double* __restrict__ largest,
                                      const double* __restrict__ units, int step_count,
                                      double* risks) {
  const int64 step = first_index();
  if (step >= step_count) return;
  risks[step_count - 1 - step] = (double)totals[step] / units[step] * largest[step];
}

// Grid: (run blocks, lists). A thread sums one run in order. A second launch takes the runs' totals
// as one run, so the order of additions depends on the length alone.
extern "C" __global__ void sum_runs(double* lists, int length, int run, double* run_totals) {
  const int64 index = first_index(), run_count = (length + run - 1) / run;
  if (index >= run_count) return;
  lists += (int64)blockIdx.y * length;
  double total = 0.0;
  for (int64 place = index * run; place < min((index + 1) * run, (int64)length); place++)
    lists[place] = total += lists[place];
  if (run_totals) run_totals[blockIdx.y * run_count + index] = total;
}

struct RunningSums {
  const double *lists, *run_totals;
  int length, run;

  __device__ __forceinline__ double at(int list, int place) const {
    const int earlier_runs = place / run, run_count = (length + run - 1) / run;
    const double before = earlier_runs ? run_totals[list * run_count + earlier_runs - 1] : 0.0;
    return lists[(int64)list * length + place] + before;
  }
};

// `hazards` [2, steps]: the weight of each step's events over its risk set, and over its square.
extern "C" __global__ void list_hazards(const double* risks, const double* run_totals,
                                        int step_count, int run, const double* __restrict__ events,
                                        double* hazards) {
  const int64 step = first_index();
  if (step >= step_count) return;
  const double risk = RunningSums{risks, run_totals, step_count, run}.at(0, step_count - 1 - step);
  hazards[step] = events[step] / risk;
  hazards[step_count + step] = events[step] / risk / risk;
}

extern "C" __global__ void write_cox_gradients(const int32* __restrict__ step_of_row,
                                               const double* __restrict__ margins,
                                               const double* __restrict__ weights, int64 row_count,
                                               const double* __restrict__ labels,
                                               const double* hazards, const double* run_totals,
                                               int step_count, int run, float2* gradients) {
  const int64 row = first_index();
  if (row >= row_count) return;
  const int step = step_of_row[row];
  double gradient = 0.0, hessian = 0.0;
  if (step >= 0) {
    const RunningSums sums = {hazards, run_totals, step_count, run};
    const double ratio = portable_exp(bounded(margins[row])), expected = ratio * sums.at(0, step);
    gradient = expected - (labels[row] > 0.0);
    hessian = expected - ratio * (weights ? weights[row] : 1.0) * sums.at(1, step) * ratio;
  }
  gradients[row] = gradient_pair({gradient, at_least(hessian, PROBABILITY_HESSIAN_FLOOR)});
}

extern "C" __global__ void __launch_bounds__(SUM_BLOCK)
    sum_cox_losses(const int32* __restrict__ step_of_row, const double* __restrict__ margins,
                   const double* __restrict__ weights, int64 row_count,
                   const double* __restrict__ labels, const double* risks, const double* run_totals,
                   int step_count, int run, int64* sums) {
  const RunningSums risk_sets = {risks, run_totals, step_count, run};
  sum_exactly<2>(sums, [&](ExactSum* totals) {
    for (int64 row = first_index(); row < row_count; row += grid_stride()) {
      if (step_of_row[row] < 0 || labels[row] <= 0.0) continue;
      const double risk = risk_sets.at(0, step_count - 1 - step_of_row[row]);
      const double weight = weights ? weights[row] : 1.0;
      totals[0].add((portable_log(risk) - bounded(margins[row])) * weight);
      totals[1].add(weight);
    }
  });
}
