// Comes before ggml's `mmvq.cu`. Its Q4_1 and Q5_1 products multiply a block's minimum by the sum of its inputs in F16,
// which overflows, unless they take their path for cards without fast F16. Nothing else in that file reads the macro.

#include "ggml-cuda/common.cuh"

#undef FAST_FP16_AVAILABLE
