// The instruction sets that ggml's CPU back end may use, by the names that Rust gives them. This file is compiled with
// that back end's own flags, so it must hold data and no code. Sets that neither ggml nor an optimiser reaches for, such
// as AES, are left out: a CPU can lack them and still run the build.
const char ggml_required_cpu_features[] = ""
#ifdef __SSE3__
    " sse3"
#endif
#ifdef __SSSE3__
    " ssse3"
#endif
#ifdef __SSE4_1__
    " sse4.1"
#endif
#if defined(__SSE4_2__) || defined(GGML_SSE42)
    " sse4.2"
#endif
#ifdef __SSE4A__
    " sse4a"
#endif
#ifdef __POPCNT__
    " popcnt"
#endif
#ifdef __LZCNT__
    " lzcnt"
#endif
#ifdef __MOVBE__
    " movbe"
#endif
#ifdef __BMI__
    " bmi1"
#endif
#ifdef __BMI2__
    " bmi2"
#endif
#ifdef __TBM__
    " tbm"
#endif
#ifdef __AVX__
    " avx"
#endif
#ifdef __AVX2__
    " avx2"
#endif
#if defined(__FMA__) || defined(GGML_FMA)
    " fma"
#endif
#ifdef __FMA4__
    " fma4"
#endif
#ifdef __XOP__
    " xop"
#endif
#if defined(__F16C__) || defined(GGML_F16C)
    " f16c"
#endif
#ifdef __GFNI__
    " gfni"
#endif
#ifdef __AVXVNNI__
    " avxvnni"
#endif
#ifdef __AVXVNNIINT8__
    " avxvnniint8"
#endif
#ifdef __AVX512F__
    " avx512f"
#endif
#ifdef __AVX512CD__
    " avx512cd"
#endif
#ifdef __AVX512BW__
    " avx512bw"
#endif
#ifdef __AVX512DQ__
    " avx512dq"
#endif
#ifdef __AVX512VL__
    " avx512vl"
#endif
#ifdef __AVX512IFMA__
    " avx512ifma"
#endif
#ifdef __AVX512VBMI__
    " avx512vbmi"
#endif
#ifdef __AVX512VBMI2__
    " avx512vbmi2"
#endif
#ifdef __AVX512VNNI__
    " avx512vnni"
#endif
#ifdef __AVX512BITALG__
    " avx512bitalg"
#endif
#ifdef __AVX512VPOPCNTDQ__
    " avx512vpopcntdq"
#endif
#ifdef __AVX512BF16__
    " avx512bf16"
#endif
#ifdef __AVX512FP16__
    " avx512fp16"
#endif
#ifdef __AMX_INT8__
    " amx-int8"
#endif
#ifdef __APX_F__
    " apxf"
#endif
#ifdef __ARM_FEATURE_ATOMICS
    " lse"
#endif
#ifdef __ARM_FEATURE_RCPC
    " rcpc"
#endif
#ifdef __ARM_FEATURE_QRDMX
    " rdm"
#endif
#ifdef __ARM_FEATURE_DOTPROD
    " dotprod"
#endif
#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
    " fp16"
#endif
#ifdef __ARM_FEATURE_FP16_FML
    " fhm"
#endif
#ifdef __ARM_FEATURE_COMPLEX
    " fcma"
#endif
#ifdef __ARM_FEATURE_FRINT
    " frintts"
#endif
#ifdef __ARM_FEATURE_SHA3
    " sha3"
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
    " i8mm"
#endif
#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
    " bf16"
#endif
#ifdef __ARM_FEATURE_SVE
    " sve"
#endif
#ifdef __ARM_FEATURE_SVE2
    " sve2"
#endif
    ;
