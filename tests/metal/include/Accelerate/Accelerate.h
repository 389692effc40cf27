// Stand-in for Accelerate: the vector functions that ggml's CPU back end calls. Each array is followed by its stride.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

typedef long vDSP_Stride;
typedef unsigned long vDSP_Length;

// Two arrays, element by element.
typedef void vDSP_Binary(const float *, vDSP_Stride, const float *, vDSP_Stride, float *, vDSP_Stride, vDSP_Length);
vDSP_Binary vDSP_vadd, vDSP_vsub, vDSP_vmul, vDSP_vdiv;

// An array and a scalar.
typedef void vDSP_WithScalar(const float *, vDSP_Stride, const float *scalar, float *, vDSP_Stride, vDSP_Length);
vDSP_WithScalar vDSP_vsadd, vDSP_vsmul;
void vDSP_vsmsa(const float *, vDSP_Stride, const float *scale, const float *offset, float *, vDSP_Stride, vDSP_Length);

// An array's maximum, mean square and sum.
typedef void vDSP_Reduction(const float *, vDSP_Stride, float *result, vDSP_Length);
vDSP_Reduction vDSP_maxv, vDSP_measqv, vDSP_sve;

void vvexpf(float *results, const float *values, const int *count);

#ifdef __cplusplus
}
#endif
