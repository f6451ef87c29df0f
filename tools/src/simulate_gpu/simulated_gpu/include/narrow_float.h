// A 16-bit float with `Digits` significant bits. Arithmetic runs in float, and rounds.
#pragma once

template <int Digits> struct sim_narrow_float {
    unsigned short bits;
    sim_narrow_float() = default;
    sim_narrow_float(double x) : bits(sim_narrow(x, Digits)) {}
    operator float() const { return sim_widen(bits, Digits); }
    sim_narrow_float operator-() const { return -(float)*this; }
#define SIM_OPERATOR(op)                                                                  \
    friend sim_narrow_float operator op(sim_narrow_float a, sim_narrow_float b) {         \
        return (float)a op (float)b;                                                      \
    }                                                                                     \
    sim_narrow_float &operator op##=(sim_narrow_float b) { return *this = *this op b; }
    SIM_OPERATOR(+) SIM_OPERATOR(-) SIM_OPERATOR(*) SIM_OPERATOR(/)
};
template <class T> T __hadd(T a, T b) { return a + b; }
template <class T> T __hsub(T a, T b) { return a - b; }
template <class T> T __hmul(T a, T b) { return a * b; }
template <class T> T __hdiv(T a, T b) { return a / b; }
template <class T> T __hfma(T a, T b, T c) { return (double)a * (double)b + (double)c; }
