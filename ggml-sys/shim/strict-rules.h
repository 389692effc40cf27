// What Metal accepts, for the ops that ggml-rs lowers to, and what its kernels take for granted that the emulator in
// tests/metal would forgive. Any other op is refused, so a new one shows as a fallback until it is added here.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "ggml-impl.h"

namespace metal {

using Tensor = const ggml_tensor *;

template <typename T> bool among(T value, std::initializer_list<T> choices) {
    return std::find(choices.begin(), choices.end(), value) != choices.end();
}

inline void demand(Tensor op, bool holds, const char *what) {
    if (!holds) {
        GGML_ABORT("strict device: %s giving [%lld, %lld, %lld, %lld]: Metal needs %s", ggml_op_desc(op),
                   (long long)op->ne[3], (long long)op->ne[2], (long long)op->ne[1], (long long)op->ne[0], what);
    }
}

inline bool is_float(Tensor x) { return among(x->type, {GGML_TYPE_F32, GGML_TYPE_F16}); }

inline bool is_norm(Tensor x) { return among(x->op, {GGML_OP_NORM, GGML_OP_RMS_NORM}); }

inline bool is_binary(Tensor x) { return among(x->op, {GGML_OP_ADD, GGML_OP_SUB, GGML_OP_MUL, GGML_OP_DIV}); }

inline bool is_unary(Tensor x) {
    return among(x->op, {GGML_OP_UNARY, GGML_OP_SCALE, GGML_OP_CLAMP, GGML_OP_SQR, GGML_OP_SQRT, GGML_OP_SIN,
                         GGML_OP_COS, GGML_OP_LOG, GGML_OP_LEAKY_RELU});
}

inline bool is_product(Tensor x) { return among(x->op, {GGML_OP_MUL_MAT, GGML_OP_MUL_MAT_ID}); }

// The quantised types that kernels can write, and attend over.
inline bool has_small_blocks(ggml_type type) {
    return among(type, {GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1, GGML_TYPE_Q8_0});
}

inline bool converts(ggml_type from, ggml_type to) {
    if (from == GGML_TYPE_F32) {
        return has_small_blocks(to) || among(to, {from, GGML_TYPE_F16, GGML_TYPE_BF16, GGML_TYPE_IQ4_NL, GGML_TYPE_I32});
    }
    if (from == GGML_TYPE_F16 || has_small_blocks(from)) {
        return among(to, {GGML_TYPE_F32, GGML_TYPE_F16});
    }
    return among(from, {GGML_TYPE_BF16, GGML_TYPE_I32}) && among(to, {from, GGML_TYPE_F32});
}

// Whether a product has rows enough for the matrix-matrix kernel.
inline bool multiplies_in_tiles(Tensor op) {
    const Tensor a = op->src[0], b = op->src[1];
    if (op->op == GGML_OP_MUL_MAT_ID) {
        return a->ne[0] >= 64 && op->src[2]->ne[1] >= 32;
    }
    return a->ne[0] >= 64 && b->ne[1] > 8 && !ggml_is_transposed(a) && !ggml_is_transposed(b);
}

// The answer that the scheduler gets. It is as trusting as Metal's.
inline bool accepts(Tensor op, bool bf16) {
    const Tensor a = op->src[0], b = op->src[1], c = op->src[2];
    for (Tensor x : {op, a, b, c}) {
        if (!bf16 && x && x->type == GGML_TYPE_BF16) {
            return false;
        }
    }
    if (is_unary(op)) {
        return is_float(a) && (op->op == GGML_OP_LEAKY_RELU || ggml_is_contiguous_rows(a));
    }
    if (is_binary(op)) {
        return is_float(a) && a->type == b->type && ggml_is_contiguous_rows(a) && ggml_is_contiguous_rows(b);
    }
    switch (op->op) {
    case GGML_OP_ARGMAX:
    case GGML_OP_ARGSORT:
    case GGML_OP_REPEAT:
    case GGML_OP_ROPE:
        return true;
    case GGML_OP_CUMSUM:
    case GGML_OP_NORM:
    case GGML_OP_RMS_NORM:
    case GGML_OP_SOFT_MAX:
    case GGML_OP_SUM_ROWS:
        return ggml_is_contiguous_rows(a);
    case GGML_OP_ADD_ID:
        return a->type == GGML_TYPE_F32 && b->type == a->type && ggml_is_contiguous_rows(a) && ggml_is_contiguous_rows(b);
    case GGML_OP_GLU:
        return is_float(a) && ggml_is_contiguous_1(a);
    case GGML_OP_PAD:
    case GGML_OP_POOL_2D:
        return a->type == GGML_TYPE_F32;
    case GGML_OP_CONCAT:
        return a->type == b->type && (!ggml_is_quantized(a->type) || has_small_blocks(a->type));
    case GGML_OP_CPY:
    case GGML_OP_CONT:
        return converts(a->type, op->type);
    case GGML_OP_SET_ROWS:
        return a->type == GGML_TYPE_F16 ? op->type == a->type
                                        : a->type == GGML_TYPE_F32 && op->type != GGML_TYPE_I32 && converts(a->type, op->type);
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID:
        if (b->type == GGML_TYPE_F16 && (a->type != GGML_TYPE_F16 || op->op == GGML_OP_MUL_MAT_ID)) {
            if (!multiplies_in_tiles(op) || a->type == GGML_TYPE_BF16) {
                return false;
            }
        }
        [[fallthrough]];
    case GGML_OP_GET_ROWS:
        return !among(a->type, {GGML_TYPE_NVFP4, GGML_TYPE_TQ1_0});
    case GGML_OP_GATED_DELTA_NET:
        return c->ne[0] % 32 == 0;
    case GGML_OP_FLASH_ATTN_EXT:
        return among<int64_t>(a->ne[0], {32, 40, 48, 64, 72, 80, 96, 112, 128, 192, 256, 320, 512, 576}) &&
               (b->ne[0] == c->ne[0] || (b->ne[0] > c->ne[0] && b->ne[0] != 72)) && b->type == c->type &&
               (is_float(b) || b->type == GGML_TYPE_BF16 || has_small_blocks(b->type));
    default:
        return ggml_op_is_empty(op->op);
    }
}

// Short rows have a kernel that takes one value at a time, but not among experts.
inline bool has_short_rows(Tensor op) { return op->op == GGML_OP_MUL_MAT && op->src[0]->ne[0] < 32; }

// Products take a matrix's rows in groups, and read a whole group even at the end.
inline size_t bytes_read(Tensor product) {
    const Tensor matrix = product->src[0];
    const int64_t group = ggml_is_quantized(matrix->type) ? 16 : has_short_rows(product) ? 1 : 2;
    return ggml_nbytes(matrix) + (GGML_PAD(matrix->ne[1], group) - matrix->ne[1]) * matrix->nb[1];
}

// Whether every row can be loaded four values at a time.
inline bool loads_in_fours(Tensor x) {
    uintptr_t bits = reinterpret_cast<uintptr_t>(x->data);
    for (int axis = 1; axis < GGML_MAX_DIMS; axis++) {
        bits |= x->ne[axis] > 1 ? x->nb[axis] : 0;
    }
    return ggml_is_quantized(x->type) || bits % (4 * ggml_type_size(x->type)) == 0;
}

// Threads run in no order, so a result may share memory only with a source that each thread reads where it writes.
inline void check_overlap(Tensor op) {
    const bool in_place = is_unary(op) || is_binary(op) || is_norm(op) || among(op->op, {GGML_OP_ADD_ID, GGML_OP_ROPE, GGML_OP_SOFT_MAX});
    const Tensor target = op->op == GGML_OP_SET_ROWS ? op->src[2] : op->op == GGML_OP_CPY ? op->src[1] : nullptr;
    const uintptr_t start = reinterpret_cast<uintptr_t>(op->data), end = start + ggml_nbytes(op);
    for (Tensor x : op->src) {
        if (x && x != target) {
            const uintptr_t from = reinterpret_cast<uintptr_t>(x->data);
            const bool same = from == start && ggml_are_same_shape(x, op) && (ggml_is_contiguous(x) || ggml_are_same_stride(x, op));
            demand(op, from >= end || from + ggml_nbytes(x) <= start || (in_place && same), "a result apart from its sources");
        }
    }
}

inline void check(Tensor op) {
    check_overlap(op);
    const Tensor a = op->src[0], b = op->src[1];
    const bool goes_by_rows = is_norm(op) || among(op->op, {GGML_OP_SOFT_MAX, GGML_OP_SUM_ROWS});
    const bool is_attention = op->op == GGML_OP_FLASH_ATTN_EXT;
    if (op->op == GGML_OP_GATED_DELTA_NET) {
        demand(op, among<int64_t>(a->ne[0], {32, 64, 128}) && a->ne[2] <= INT16_MAX, "a size that has a kernel");
    }
    const bool has_fours = a->ne[0] % 4 == 0 && (!b || b->ne[0] % 4 == 0) && !has_short_rows(op);
    if (has_fours && (goes_by_rows || is_attention || is_unary(op) || is_binary(op) || is_product(op))) {
        for (Tensor x : {a, b, is_attention ? Tensor{op->src[2]} : nullptr}) {
            demand(op, !x || loads_in_fours(x), "rows that start on a multiple of four values");
        }
    }
}

} // namespace metal
