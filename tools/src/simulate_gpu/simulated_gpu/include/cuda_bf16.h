// The scalar part of CUDA's header of this name.
#pragma once
#include "narrow_float.h"
typedef sim_narrow_float<8> __nv_bfloat16, nv_bfloat16;
inline __nv_bfloat16 __float2bfloat16(float x) { return x; }
inline __nv_bfloat16 __float2bfloat16_rn(float x) { return x; }
inline float __bfloat162float(__nv_bfloat16 x) { return x; }
