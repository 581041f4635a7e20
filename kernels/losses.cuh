// Losses of one margin and one label, with their derivatives. Twin: backends/cpu/losses.py.
#pragma once
#include "elementary.cuh"

enum LossKind {
  SQUARED,
  SQUARED_LOG,
  PSEUDO_HUBER,
  PINBALL,
  ABSOLUTE,
  LOGISTIC,
  POISSON,
  GAMMA,
  TWEEDIE,
  HINGE,
  EXPECTILE
};

constexpr double PROBABILITY_HESSIAN_FLOOR = 1e-16;
constexpr double LOWEST_LOG_MARGIN = -1.0 + 1e-6;

struct Derivatives {
  double gradient, hessian;
};

// A step over 1 / caution times the way to the label gets the secant, which ends on it.
__device__ __forceinline__ Derivatives guarded(Derivatives plain, double error, double caution) {
  const bool flat = fabs(plain.gradient) * caution > plain.hessian * fabs(error);
  return {plain.gradient, flat ? plain.gradient / error : plain.hessian};
}

// Raises the hessian where needed to keep a step down within 1 / caution.
__device__ __forceinline__ Derivatives damped(Derivatives plain, double expected, double caution) {
  return {plain.gradient, at_least(plain.hessian, at_least(plain.hessian, expected) * caution)};
}

struct Squared {
  __device__ double loss(double margin, double label) const {
    return (margin - label) * (margin - label) * 0.5;
  }
  __device__ Derivatives derivatives(double margin, double label) const {
    return {margin - label, 1.0};
  }
};

struct SquaredLog {
  __device__ double loss(double margin, double label) const {
    const double error = portable_log((at_least(margin, LOWEST_LOG_MARGIN) + 1.0) / (label + 1.0));
    return error * error * 0.5;
  }
  __device__ Derivatives derivatives(double margin, double label) const {
    const double raised = at_least(margin, LOWEST_LOG_MARGIN) + 1.0;
    const double error = portable_log(raised / (label + 1.0));
    return {error / raised, at_least((1.0 - error) / (raised * raised), 0.0)};
  }
  // A margin with no logarithm is pulled back by the parabola that fits at the label.
  __device__ Derivatives for_training(double margin, double label, double caution) const {
    if (!(margin < LOWEST_LOG_MARGIN))
      return guarded(derivatives(margin, label), margin - label, caution);
    const double at_label = 1.0 / ((label + 1.0) * (label + 1.0));
    return {(margin - label) * at_label, at_label};
  }
};

struct PseudoHuber {
  double slope;
  __device__ double stretch(double error) const {
    return sqrt(error * error / (slope * slope) + 1.0);
  }
  __device__ double loss(double margin, double label) const {
    const double error = margin - label;
    return error * error / (stretch(error) + 1.0);
  }
  __device__ Derivatives derivatives(double margin, double label) const {
    const double shrink = 1.0 / stretch(margin - label);
    return {(margin - label) * shrink, shrink * shrink * shrink};
  }
  __device__ Derivatives for_training(double margin, double label, double caution) const {
    return guarded(derivatives(margin, label), margin - label, caution);
  }
};

// Its hessian of 1 only shapes the tree: leaves are refitted to quantiles.
struct Pinball {
  double alpha;
  __device__ double loss(double margin, double label) const {
    return (margin - label) * derivatives(margin, label).gradient;
  }
  __device__ Derivatives derivatives(double margin, double label) const {
    return {margin > label ? 1.0 - alpha : margin < label ? -alpha : 0.0, 1.0};
  }
};

struct Absolute {
  __device__ double loss(double margin, double label) const { return fabs(margin - label); }
  __device__ Derivatives derivatives(double margin, double label) const {
    return {margin > label ? 1.0 : margin < label ? -1.0 : 0.0, 1.0};
  }
};

struct Logistic {
  __device__ double loss(double margin, double label) const {
    const double tail = portable_log(portable_exp(-fabs(margin)) + 1.0);
    return (at_least(margin, 0.0) - margin * label) + tail;
  }
  __device__ Derivatives derivatives(double margin, double label) const {
    const double probability = sigmoid(margin);
    return {probability - label,
            at_least((1.0 - probability) * probability, PROBABILITY_HESSIAN_FLOOR)};
  }
};

struct Poisson {
  double hessian_factor;  // above 1, it damps the steps
  __device__ double loss(double margin, double label) const {
    return portable_exp(margin) - label * margin;
  }
  __device__ Derivatives derivatives(double margin, double label) const {
    const double mean = portable_exp(margin);
    return {mean - label, mean * hessian_factor};
  }
};

struct Gamma {
  __device__ double loss(double margin, double label) const {
    return portable_exp(-margin) * label + (margin - portable_log(label) - 1.0);
  }
  __device__ Derivatives derivatives(double margin, double label) const {
    const double ratio = portable_exp(-margin) * label;
    return {1.0 - ratio, ratio};
  }
  __device__ Derivatives for_training(double margin, double label, double caution) const {
    const Derivatives plain = derivatives(margin, label);
    return caution > 0.0 ? damped(plain, 1.0, caution) : plain;
  }
};

struct Tweedie {
  double power;
  __device__ double loss(double margin, double label) const {
    return log_loss(margin, label) - (label > 0.0 ? log_loss(portable_log(label), label) : 0.0);
  }
  __device__ double log_loss(double margin, double label) const {
    return portable_exp(margin * (2.0 - power)) / (2.0 - power) -
           portable_exp(margin * (1.0 - power)) * label / (1.0 - power);
  }
  __device__ Derivatives derivatives(double margin, double label) const {
    const double rising = portable_exp(margin * (2.0 - power));
    const double falling = portable_exp(margin * (1.0 - power)) * label;
    return {rising - falling, rising * (2.0 - power) - falling * (1.0 - power)};
  }
  __device__ Derivatives for_training(double margin, double label, double caution) const {
    const Derivatives plain = derivatives(margin, label);
    if (!(caution > 0.0)) return plain;
    // A zero pulls its margin down without end, so it goes at half the pace.
    const double own_caution = label > 0.0 ? caution : caution * 2.0;
    return damped(plain, portable_exp(margin * (2.0 - power)), own_caution);
  }
};

// As in XGBoost, a row short of the margin has a hessian of 1, and any other next to none.
struct Hinge {
  __device__ double loss(double margin, double label) const {
    return at_least(1.0 - margin * (label * 2.0 - 1.0), 0.0);
  }
  __device__ Derivatives derivatives(double margin, double label) const {
    const double sign = label * 2.0 - 1.0;
    if (margin * sign < 1.0) return {-sign, 1.0};
    return {0.0, PROBABILITY_HESSIAN_FLOOR};
  }
};

struct Expectile {
  double alpha;
  __device__ double loss(double margin, double label) const {
    return (margin - label) * derivatives(margin, label).gradient * 0.5;
  }
  __device__ Derivatives derivatives(double margin, double label) const {
    const double weight = margin >= label ? 1.0 - alpha : alpha;
    return {(margin - label) * weight, weight};
  }
};

struct Evaluation {
  double loss;
  Derivatives derivatives;
};

struct Formula {
  int kind;
  double parameter, positive_weight;

  __device__ __forceinline__ double factor(double label) const {
    return label == 1.0 ? positive_weight : 1.0;
  }

  __device__ __forceinline__ Derivatives weighed(Derivatives plain, double label) const {
    return {plain.gradient * factor(label), plain.hessian * factor(label)};
  }

  template <class Loss>
  __device__ __forceinline__ Evaluation with(Loss loss, double margin, double label) const {
    const Derivatives plain = loss.derivatives(margin, label);
    return {loss.loss(margin, label) * factor(label), weighed(plain, label)};
  }

  // All threads take the same branch, and the compiler drops whatever the caller does not use.
  __device__ __forceinline__ Evaluation evaluate(double margin, double label) const {
    switch (kind) {
      case SQUARED: return with(Squared{}, margin, label);
      case SQUARED_LOG: return with(SquaredLog{}, margin, label);
      case PSEUDO_HUBER: return with(PseudoHuber{parameter}, margin, label);
      case PINBALL: return with(Pinball{parameter}, margin, label);
      case ABSOLUTE: return with(Absolute{}, margin, label);
      case LOGISTIC: return with(Logistic{}, margin, label);
      case POISSON: return with(Poisson{parameter}, margin, label);
      case GAMMA: return with(Gamma{}, margin, label);
      case TWEEDIE: return with(Tweedie{parameter}, margin, label);
      case HINGE: return with(Hinge{}, margin, label);
      case EXPECTILE: return with(Expectile{parameter}, margin, label);
    }
    return {};
  }

  // What trees are grown from: the derivatives, wherever Newton's step is sound.
  __device__ __forceinline__ Derivatives for_training(double margin, double label,
                                                      double caution) const {
    switch (kind) {
      case SQUARED_LOG: return SquaredLog{}.for_training(margin, label, caution);
      case PSEUDO_HUBER: return PseudoHuber{parameter}.for_training(margin, label, caution);
      case GAMMA: return weighed(Gamma{}.for_training(margin, label, caution), label);
      case TWEEDIE: return Tweedie{parameter}.for_training(margin, label, caution);
    }
    return evaluate(margin, label).derivatives;
  }
};

__device__ __forceinline__ float2 gradient_pair(Derivatives derivatives) {
  return make_float2(narrowed(derivatives.gradient), narrowed(derivatives.hessian));
}
