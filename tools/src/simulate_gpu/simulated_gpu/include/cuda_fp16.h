// The scalar part of CUDA's header of this name.
#pragma once
#include "narrow_float.h"
typedef sim_narrow_float<11> __half, half;
inline __half __float2half(float x) { return x; }
inline __half __float2half_rn(float x) { return x; }
inline float __half2float(__half x) { return x; }
