// What Metal accepts, and what its encoders and kernels then take for granted, for the ops that ggml-rs lowers to. Any
// other op is refused, so a new one shows as a fallback until its rules are added. Read ggml-metal again at each upgrade.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "ggml-impl.h"

namespace metal {

using Tensor = const ggml_tensor *;

// A threadgroup has up to 1,024 threads, and fewer if its kernel needs many registers.
constexpr int64_t SURE_THREADS = 512;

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

// The answer that the scheduler gets. It is as trusting as Metal's: `check` has the rest.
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
    case GGML_OP_FLASH_ATTN_EXT:
        return among<int64_t>(a->ne[0], {32, 40, 48, 64, 72, 80, 96, 112, 128, 192, 256, 320, 512, 576}) &&
               (b->ne[0] == c->ne[0] || (b->ne[0] > c->ne[0] && b->ne[0] != 72)) && b->type == c->type &&
               (is_float(b) || b->type == GGML_TYPE_BF16 || has_small_blocks(b->type));
    default:
        return ggml_op_is_empty(op->op);
    }
}

// Ops keep their scratch memory behind their result, and always ask for the most that any kernel could use.
inline size_t scratch_bytes(Tensor op) {
    if (among(op->op, {GGML_OP_ARGSORT, GGML_OP_CUMSUM})) {
        return ggml_nbytes(op);
    }
    if (op->op == GGML_OP_MUL_MAT_ID) {
        const size_t counts_and_rows = sizeof(int32_t) * op->src[0]->ne[2] * (1 + op->src[2]->ne[1]);
        return counts_and_rows + sizeof(float) * (2 + 256); // and the activations' scales
    }
    if (op->op != GGML_OP_FLASH_ATTN_EXT) {
        return 0;
    }
    const Tensor q = op->src[0], k = op->src[1], v = op->src[2], mask = op->src[3];
    const size_t last_keys = 64 * ((k->nb[1] + v->nb[1]) * k->ne[2] * k->ne[3] + (mask ? 2 * ggml_nrows(mask) : 0));
    const size_t partial_sums = 32 * sizeof(float) * std::min<int64_t>(q->ne[1], 32) * q->ne[2] * q->ne[3] * (v->ne[0] + 2);
    return last_keys + partial_sums + 2 * (ggml_nelements(k) + ggml_nelements(v));
}

// Short rows have a kernel that takes one value at a time, but not among experts.
inline bool has_short_rows(Tensor op) { return op->op == GGML_OP_MUL_MAT && op->src[0]->ne[0] < 32; }

// Products take a matrix's rows in groups, and read a whole group even at the end. Only weights are held to this.
inline size_t bytes_read(Tensor product) {
    const Tensor matrix = product->src[0];
    const int64_t group = ggml_is_quantized(matrix->type) ? 8 : has_short_rows(product) ? 1 : 2;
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

inline void check_sinks(Tensor op, Tensor sinks) {
    const bool fit = !sinks || (sinks->type == GGML_TYPE_F32 && ggml_is_contiguous(sinks) && sinks->ne[0] == op->src[0]->ne[2]);
    demand(op, fit, "a dense list of F32 sinks, one for each head");
}

inline void check_experts(Tensor op) {
    const Tensor experts = op->src[0], x = op->src[1], ids = op->src[2];
    demand(op, is_float(x) && experts->ne[3] == 1 && x->ne[3] == 1, "one batch of F32 or F16 activations");
    demand(op, !ggml_is_transposed(experts) && !ggml_is_transposed(x), "operands that are not transposed");
    demand(op, ids->type == GGML_TYPE_I32 && ggml_is_contiguous_rows(ids), "dense rows of I32 indices");
    if (multiplies_in_tiles(op)) {
        demand(op, among<int64_t>(ids->ne[0], {1, 2, 4, 5, 6, 8, 10, 16, 22}), "a kernel for this many experts of a token");
        demand(op, experts->ne[2] <= SURE_THREADS, "a thread of one threadgroup for each expert");
    }
}

inline void check_attention(Tensor op) {
    const Tensor q = op->src[0], k = op->src[1], v = op->src[2], mask = op->src[3];
    const int64_t size = k->ne[0], narrower = size == 96 ? 64 : size == 192 ? 128 : size - 64;
    const bool has_kernel = v->ne[0] == size ? !among<int64_t>(size, {320, 576})
                                             : among<int64_t>(size, {96, 192, 320, 576}) && v->ne[0] == narrower;
    demand(op, has_kernel, "a kernel for these head sizes");
    demand(op, q->type == GGML_TYPE_F32 && q->ne[1] <= UINT16_MAX, "at most 65535 queries, in F32");
    demand(op, q->ne[2] <= INT16_MAX && q->ne[3] <= INT16_MAX, "heads and sequences that 16 bits can count");
    demand(op, std::equal(k->ne + 1, k->ne + GGML_MAX_DIMS, v->ne + 1), "a value for each key");
    for (Tensor x : {q, k, v}) {
        demand(op, ggml_is_contiguous_rows(x) && loads_in_fours(x), "dense rows that start on a multiple of four values");
    }
    const bool covers = !mask || (mask->type == GGML_TYPE_F16 && mask->ne[0] == k->ne[1] && mask->ne[1] >= q->ne[1]);
    demand(op, covers, "an F16 mask for every query and key");
    check_sinks(op, op->src[4]);
    const int64_t halves_in_tile = 8 * (size + 2 * GGML_PAD(v->ne[0], 64) + 256);
    demand(op, 2 * halves_in_tile <= 32768, "a tile that fits in threadgroup memory");
}

// Threads run in no order, so a result may share memory only with a source that each thread reads where it writes.
inline void check_overlap(Tensor op) {
    const bool in_place = is_unary(op) || is_binary(op) || is_norm(op) || among(op->op, {GGML_OP_ROPE, GGML_OP_SOFT_MAX});
    const Tensor target = op->op == GGML_OP_SET_ROWS ? op->src[2] : op->op == GGML_OP_CPY ? op->src[1] : nullptr;
    const uintptr_t start = reinterpret_cast<uintptr_t>(op->data), end = start + ggml_nbytes(op) + scratch_bytes(op);
    for (Tensor x : op->src) {
        if (x && x != target) {
            const uintptr_t from = reinterpret_cast<uintptr_t>(x->data);
            const bool same = from == start && ggml_are_same_shape(x, op) && ggml_is_contiguous(x);
            demand(op, from >= end || from + ggml_nbytes(x) <= start || (in_place && same), "a result apart from its sources");
        }
    }
}

// The assertions of Metal's encoders, and what its kernels assume without looking.
inline void check(Tensor op) {
    const Tensor a = op->src[0], b = op->src[1], c = op->src[2];
    for (Tensor x : {op, a, b, c}) {
        demand(op, !x || ggml_nelements(x) <= INT32_MAX, "sizes that fit in 32 bits");
    }
    demand(op, ggml_is_contiguous(op) || op->op == GGML_OP_SET_ROWS, "a dense result");
    check_overlap(op);

    const bool reduces = is_norm(op) || among(op->op, {GGML_OP_SOFT_MAX, GGML_OP_SUM_ROWS});
    const bool scans = among(op->op, {GGML_OP_ARGMAX, GGML_OP_ARGSORT, GGML_OP_CUMSUM, GGML_OP_POOL_2D});
    demand(op, !(reduces || scans) || a->type == GGML_TYPE_F32, "F32");
    demand(op, !scans || ggml_is_contiguous_rows(a), "dense rows");
    if (reduces || is_unary(op) || is_binary(op) || is_product(op)) {
        const bool in_fours = a->ne[0] % 4 == 0 && (!b || b->ne[0] % 4 == 0) && !has_short_rows(op);
        for (Tensor x : {a, b}) {
            demand(op, !x || ggml_is_contiguous_rows(x), "dense rows");
            demand(op, !x || !in_fours || loads_in_fours(x), "rows that start on a multiple of four values");
        }
    }
    switch (op->op) {
    case GGML_OP_ARGMAX:
        return demand(op, ggml_is_contiguous_1(a), "evenly spaced rows");
    case GGML_OP_CUMSUM:
        return demand(op, a->ne[0] <= SURE_THREADS * SURE_THREADS, "a row whose blocks' sums fit one threadgroup");
    case GGML_OP_POOL_2D:
        return demand(op, ggml_is_contiguous(a), "a dense source");
    case GGML_OP_SOFT_MAX:
        check_sinks(op, c);
        return demand(op, !b || (is_float(b) && b->ne[1] >= a->ne[1]), "a row of the mask for each row");
    case GGML_OP_GLU:
        return demand(op, !b || (ggml_are_same_shape(a, b) && ggml_is_contiguous_1(b)), "evenly spaced rows");
    case GGML_OP_REPEAT:
        return demand(op, is_float(a) || among(a->type, {GGML_TYPE_BF16, GGML_TYPE_I16, GGML_TYPE_I32}), "a plain type");
    case GGML_OP_GET_ROWS:
        demand(op, a->ne[2] == b->ne[1] && a->ne[3] == b->ne[2], "a list of indices for each matrix");
        return demand(op, ggml_is_contiguous_rows(a) && b->type == GGML_TYPE_I32, "dense rows, and I32 indices");
    case GGML_OP_SET_ROWS:
        return demand(op, ggml_is_contiguous_rows(a) && ggml_is_contiguous_rows(op), "dense rows");
    case GGML_OP_ROPE:
        demand(op, is_float(a) && ggml_is_contiguous_rows(a) && a->ne[0] % 2 == 0, "dense rows of whole pairs");
        demand(op, ggml_is_contiguous(b) && b->ne[0] % a->ne[2] == 0, "a dense list of positions, one for each token");
        return demand(op, !c || (c->type == GGML_TYPE_F32 && ggml_is_contiguous(c)), "a dense list of F32 divisors");
    case GGML_OP_MUL_MAT:
        demand(op, is_float(b), "F32 or F16 activations");
        return demand(op, b->ne[2] <= INT16_MAX && b->ne[3] <= INT16_MAX, "batches that 16 bits can count");
    case GGML_OP_MUL_MAT_ID:
        return check_experts(op);
    case GGML_OP_FLASH_ATTN_EXT:
        return check_attention(op);
    default:
        return;
    }
}

// Whether a fusion of `chain`, which is given last step first, may leave all but that step unwritten.
inline bool is_closed(const ggml_cgraph *graph, const std::vector<Tensor> &chain) {
    return std::all_of(chain.begin() + 1, chain.end(), [&](Tensor step) {
        int uses = 0;
        for (Tensor other : chain) {
            uses += static_cast<int>(std::count(other->src, other->src + GGML_MAX_SRC, step));
        }
        const size_t slot = ggml_hash_find(&graph->visited_hash_set, step);
        return !(step->flags & GGML_TENSOR_FLAG_OUTPUT) && ggml_are_same_shape(step, chain[0]) &&
               ggml_bitset_get(graph->visited_hash_set.used, slot) && graph->use_counts[slot] == uses;
    });
}

// The fusions that give wrong numbers. Metal reorders nodes first, so the steps need not be neighbours in the graph.
inline void check_fusions(const ggml_cgraph *graph, Tensor op) {
    const Tensor a = op->src[0], b = op->src[1];
    if (op->op == GGML_OP_SCALE && is_norm(a) && is_closed(graph, {op, a})) {
        demand(op, ggml_get_op_params_f32(op, 1) == 0.0f, "no bias after a norm, as the fused kernel drops it");
    }
    std::vector<Tensor> chain = {op};
    const auto check_chain = [&](Tensor operand) {
        const bool takes_a_step = std::find(chain.begin(), chain.end(), operand) != chain.end();
        demand(op, !takes_a_step || !is_closed(graph, chain), "no step of a fused chain as an operand, as it is never written");
    };
    while (op->op == GGML_OP_ADD && chain.size() < 7 && chain.back()->src[0]->op == GGML_OP_ADD) {
        chain.push_back(chain.back()->src[0]);
        std::for_each(chain.begin(), chain.end(), [&](Tensor step) { check_chain(step->src[1]); });
    }
    if (op->op == GGML_OP_MUL && is_norm(a)) {
        chain = {op, a};
        check_chain(b);
    }
    if (op->op == GGML_OP_ADD && a->op == GGML_OP_MUL && is_norm(a->src[0])) {
        chain = {op, a, a->src[0]};
        check_chain(b);
        check_chain(a->src[1]);
    }
    for (int side = 0; side < 2 && op->op == GGML_OP_MUL && op->ne[0] == 1; side++) {
        const Tensor square = op->src[side];
        if (square->op == GGML_OP_SQR && square->src[0]->op == GGML_OP_SIN && square->src[0]->src[0]->op == GGML_OP_MUL) {
            chain = {op, square, square->src[0], square->src[0]->src[0]}; // snake, but for its last sum
            check_chain(op->src[1 - side]);
        }
    }
}

} // namespace metal
