// The curves of curves.py with hand-written Jacobians, for Ceres's TinySolver.
//
// A model takes its parameters and their reciprocals, and for one row returns its value and fills in
// its derivatives. It is inlined, so the derivatives cost nothing where only the value is used.
#include <ceres/tiny_solver.h>

#include <cmath>

using std::cos, std::erf, std::exp, std::log, std::sin, std::sqrt;

#define MODEL(name, size)                                                                   \
  struct name {                                                                             \
    enum { SIZE = size };                                                                   \
    [[gnu::always_inline]] static inline double at(const double* p, const double* inverse, \
                                                   double x, double* d);                   \
  };                                                                                        \
  double name::at(const double* p, const double* inverse, double x, double* d)

MODEL(Gauss1, 8) {
  d[0] = exp(-p[1] * x);
  d[1] = -p[0] * x * d[0];
  double sum = p[0] * d[0];
  for (int k : {2, 5}) {
    const double u = (x - p[k + 1]) * inverse[k + 2];
    d[k] = exp(-u * u);
    d[k + 1] = 2 * p[k] * d[k] * u * inverse[k + 2];
    d[k + 2] = d[k + 1] * u;
    sum += p[k] * d[k];
  }
  return sum;
}

MODEL(Decay, 3) {
  d[0] = exp(-p[1] * x);
  d[1] = -p[0] * x * d[0];
  d[2] = 1;
  return p[0] * d[0] + p[2];
}

MODEL(Kirby2, 5) {
  d[0] = 1 / (1 + x * (p[3] + x * p[4]));
  const double value = (p[0] + x * (p[1] + x * p[2])) * d[0];
  d[1] = x * d[0];
  d[2] = x * d[1];
  d[3] = -value * d[1];
  d[4] = -value * d[2];
  return value;
}

MODEL(Peak, 4) {
  const double u = (x - p[1]) * inverse[2];
  d[0] = exp(-0.5 * u * u);
  d[1] = p[0] * d[0] * u * inverse[2];
  d[2] = d[1] * u;
  d[3] = 1;
  return p[0] * d[0] + p[3];
}

MODEL(Hill, 4) {
  const double logarithm = log(x * inverse[2]), power = exp(p[3] * logarithm);
  d[1] = 1 / (1 + power);
  d[0] = 1 - d[1];
  const double slope = (p[1] - p[0]) * d[0] * d[1];
  d[2] = slope * p[3] * inverse[2];
  d[3] = -slope * logarithm;
  return p[0] + (p[1] - p[0]) * d[1];
}

MODEL(Knees, 5) {
  const double u = x * inverse[2], v = x * inverse[4] * x * inverse[4];
  d[0] = 1;
  d[1] = log(1 + u);
  d[2] = -p[1] * inverse[2] * u / (1 + u);
  d[3] = log(1 + v);
  d[4] = -2 * p[3] * inverse[4] * v / (1 + v);
  return p[0] + p[1] * d[1] + p[3] * d[3];
}

MODEL(Tones, 7) {
  for (int k : {0, 3}) {
    const double phase = p[k + 1] * x + p[k + 2];
    d[k] = sin(phase);
    d[k + 2] = p[k] * cos(phase);
    d[k + 1] = d[k + 2] * x;
  }
  d[6] = 1;
  return p[0] * d[0] + p[3] * d[3] + p[6];
}

MODEL(Slit, 5) {
  const double u = (x - p[1]) * inverse[3], v = (x - p[2]) * inverse[3];
  const double height = M_2_SQRTPI * p[0] * inverse[3];
  d[0] = erf(u) - erf(v);
  d[1] = -height * exp(-u * u);
  d[2] = height * exp(-v * v);
  d[3] = d[1] * u + d[2] * v;
  d[4] = 1;
  return p[0] * d[0] + p[4];
}

MODEL(Flare, 5) {
  const bool rising = x < p[1];
  const double scale = rising ? inverse[2] : inverse[3], u = (x - p[1]) * scale;
  d[0] = rising ? exp(-u * u) : 1 / (1 + u * u);
  d[1] = 2 * p[0] * u * scale * (rising ? d[0] : d[0] * d[0]);
  d[2] = rising ? d[1] * u : 0;
  d[3] = rising ? 0 : d[1] * u;
  d[4] = 1;
  return p[4] + p[0] * d[0];
}

MODEL(Ringing, 5) {
  const double logarithm = log(x * inverse[1]), power = exp(p[2] * logarithm);
  const double envelope = exp(-power), phase = p[3] * x + p[4];
  d[0] = envelope * cos(phase);
  const double value = p[0] * d[0];
  d[1] = value * power * p[2] * inverse[1];
  d[2] = -value * power * logarithm;
  d[4] = -p[0] * envelope * sin(phase);
  d[3] = d[4] * x;
  return value;
}

// A loss gives the residual of a prediction m, and its derivative in m.
struct Squares {
  static double residual(double m, double y, double* slope) {
    *slope = 1;
    return m - y;
  }
};

// Half the sum of the squared deviance residuals is Poisson's negative log-likelihood, plus a constant.
struct Deviance {
  static double residual(double m, double y, double* slope) {
    const double square = 2 * (m - y + (y > 0 ? y * log(y / m) : 0));
    const double r = std::copysign(sqrt(square < 0 ? 0 : square), m - y);
    *slope = std::abs(r) > 1e-6 ? (m - y) / (m * r) : 1 / sqrt(m);
    return r;
  }
};

template <class Model, class Loss>
struct Residuals {
  using Scalar = double;
  enum { NUM_RESIDUALS = Eigen::Dynamic, NUM_PARAMETERS = Model::SIZE };
  long rows;
  const double *x, *y;

  int NumResiduals() const { return rows; }

  bool operator()(const double* params, double* __restrict r, double* __restrict jacobian) const {
    double p[Model::SIZE], inverse[Model::SIZE], d[Model::SIZE], slope;
    for (int j = 0; j < Model::SIZE; ++j) p[j] = params[j], inverse[j] = 1 / params[j];
    if (!jacobian) {
      for (long i = 0; i < rows; ++i) r[i] = Loss::residual(Model::at(p, inverse, x[i], d), y[i], &slope);
      return true;
    }
    for (long i = 0; i < rows; ++i) {
      r[i] = Loss::residual(Model::at(p, inverse, x[i], d), y[i], &slope);
      for (int j = 0; j < Model::SIZE; ++j) jacobian[j * rows + i] = slope * d[j];
    }
    return true;
  }
};

template <class Model, class Loss>
void fit(long fits, long rows, const double* x, const double* y, double* params) {
  using Solver = ceres::TinySolver<Residuals<Model, Loss>>;
  Solver solver;
  // Its test on the change in cost is absolute, so scale it with the rows to keep the digits the same.
  solver.options.function_tolerance = 1e-6 * (rows < 1000 ? 0.1 : 1e-4 * rows);
  for (long k = 0; k < fits; ++k) {
    Eigen::Map<typename Solver::Parameters> stored(params + k * Model::SIZE);
    typename Solver::Parameters p = stored;
    solver.Solve({rows, x, y + k * rows}, &p);
    stored = p;
  }
}

#define EXPORT(name, Model, Loss)                                                                  \
  extern "C" void fit_##name(long fits, long rows, const double* x, const double* y, double* p) { \
    fit<Model, Loss>(fits, rows, x, y, p);                                                         \
  }

EXPORT(gauss1, Gauss1, Squares)
EXPORT(decay, Decay, Squares)
EXPORT(kirby2, Kirby2, Squares)
EXPORT(peak, Peak, Squares)
EXPORT(hill, Hill, Squares)
EXPORT(knees, Knees, Squares)
EXPORT(tones, Tones, Squares)
EXPORT(slit, Slit, Squares)
EXPORT(flare, Flare, Squares)
EXPORT(ringing, Ringing, Squares)
EXPORT(counts, Decay, Deviance)
