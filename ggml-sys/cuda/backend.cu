// Adds our kernels to ggml's CUDA back end, on its stream and in its captured graphs.
//
// The back end has no custom op, so ours travel as a `GGML_OP_CROSS_ENTROPY_LOSS` with a tag. `CMakeLists.txt` sends
// that op's call here, and the registry's, through which `ggml-rs/src/ffi/cuda_kernels.rs` finds us.
//
// Each `bind` fills a kernel's problem from a node, and says whether the kernel would then stay inside every tensor.

#include "attention.cuh"
#include "channels.cuh"
#include "convolution.cuh"
#include "ggml-backend-impl.h"
#include "ggml-cuda/cross-entropy-loss.cuh"
#include "lstm.cuh"
#include "product.cuh"
#include "ranking.cuh"

extern "C" ggml_backend_reg_t ggml_backend_cuda_stock_reg();
void ggml_cuda_our_op_or_loss(ggml_backend_cuda_context &context, ggml_tensor *node);

namespace ggml_rs {

// The first of a node's `op_params`. The rest are the `Parameters` of its `bind`.
enum Tag : int32_t { PRODUCT = 0x67727331, ATTENTION, LSTM, CONVOLUTION, CHANNELS, TOP_K };

// So that an `int` can count past the end of the last tile.
constexpr int MAX_COUNT = INT32_MAX - 1024;

template <typename Parameters> Parameters parameters_of(const ggml_tensor *node) {
    static_assert(sizeof(Parameters) <= sizeof node->op_params - sizeof(Tag));
    Parameters parameters;
    std::memcpy(&parameters, node->op_params + 1, sizeof parameters);
    return parameters;
}

static bool is_aligned(const void *pointer) {
    return reinterpret_cast<uintptr_t>(pointer) % 16 == 0;
}

// With no gaps along a row. The sizes are in ggml's order.
static bool has_shape(const ggml_tensor *tensor, ggml_type type, int64_t width, int64_t rows = 1, int64_t planes = 1) {
    return tensor && tensor->type == type && tensor->ne[0] == width && tensor->ne[1] == rows && tensor->ne[2] == planes &&
           tensor->ne[3] == 1 && (width == 1 || tensor->nb[0] == ggml_type_size(type));
}

static bool is_dense(const ggml_tensor *tensor, ggml_type type, int64_t count) {
    return tensor && tensor->type == type && ggml_is_contiguous(tensor) && ggml_nelements(tensor) == count;
}

// In values, and zero along an axis that broadcasts.
static int64_t stride(const ggml_tensor *tensor, int axis) {
    return tensor->ne[axis] > 1 ? tensor->nb[axis] / ggml_type_size(tensor->type) : 0;
}

template <typename Value> Value *data(const ggml_tensor *tensor) {
    return tensor ? static_cast<Value *>(tensor->data) : nullptr;
}

// A node's sources from some place on, as rows of F32.
struct Sources {
    const ggml_tensor *const *next;

    // Their offsets fit an `int`.
    bool take(Rows &to, int64_t count, int64_t width) {
        const ggml_tensor *source = *next++;
        return has_shape(source, GGML_TYPE_F32, width, count) && !ggml_is_empty(source) && ggml_nbytes(source) / sizeof(float) <= INT32_MAX &&
               (to = {data<float>(source), stride(source, 1)}, true);
    }

    bool take_row(const float *&to, int64_t width) {
        Rows rows;
        return take(rows, 1, width) && (to = rows.data, true);
    }

    // In the shape that they have.
    bool take_any(Rows &to, int &count, int &width) {
        const ggml_tensor *source = *next;
        return source && take(to, count = int(source->ne[1]), width = int(source->ne[0])) && count <= MAX_COUNT;
    }
};

static const ggml_tensor *owner(const ggml_tensor *tensor) {
    return tensor && tensor->view_src ? tensor->view_src : tensor;
}

// How many products lead straight to the input of this one, up to an even limit.
static int products_before(const ggml_tensor *node) {
    int count = 0;
    while (count < 8 && (node = owner(node->src[1])) && node->op == GGML_OP_CROSS_ENTROPY_LOSS && node->op_params[0] == PRODUCT) {
        count++;
    }
    return count;
}

// The sources are the matrix, the input, and then the gain, the addends and the neighbour that the parameters name.
static bool bind(const ggml_tensor *node, product::Problem &p) {
    struct Parameters {
        float eps;
        int32_t has_norm, has_bias, has_residual, has_neighbour, is_gated, has_gelu;
    };
    const auto parameters = parameters_of<Parameters>(node);
    const ggml_tensor *matrix = node->src[0];
    if (!matrix || !product::launch_for(matrix->type) || !ggml_is_matrix(matrix) || !ggml_is_contiguous(matrix) ||
        !is_aligned(matrix->data) || ggml_is_empty(matrix) || std::max(matrix->ne[0], matrix->ne[1]) > product::MAX_SIDE) {
        return false;
    }
    const int outputs = int(matrix->ne[1]);
    if (parameters.is_gated && (outputs % product::TILE || parameters.has_bias || parameters.has_residual || parameters.has_neighbour)) {
        return false;
    }
    const int64_t width = parameters.is_gated ? outputs / 2 : parameters.has_neighbour ? 2 * outputs : outputs, rows = ggml_nelements(node) / width;
    if (rows < 1 || rows > product::MAX_ROWS || !is_dense(node, GGML_TYPE_F32, rows * width)) {
        return false;
    }
    p.matrix.data = data<char>(matrix);
    p.matrix.row_bytes = int(ggml_row_size(matrix->type, matrix->ne[0]));
    p.matrix.outputs = outputs;
    p.result = data<float>(node);
    p.rows = int(rows);
    p.inputs = int(matrix->ne[0]);
    p.matrix.is_gated = parameters.is_gated != 0;
    p.has_gelu = parameters.has_gelu != 0;
    p.eps = parameters.eps;
    p.is_second = products_before(node) % 2;

    Sources sources{node->src + 1};
    const bool fits = sources.take(p.x, p.rows, p.inputs) &&
                      (!parameters.has_norm || sources.take_row(p.gain, p.inputs)) &&
                      (!parameters.has_bias || sources.take(p.bias, 1, outputs)) &&
                      (!parameters.has_residual || sources.take(p.residual, p.rows, outputs)) &&
                      (!parameters.has_neighbour || (sources.take(p.neighbour, p.rows, outputs) && sources.take(p.neighbour_bias, 1, outputs)));
    p.loads_in_fours = (p.inputs | p.x.stride) % 4 == 0 && is_aligned(p.x.data) && is_aligned(p.gain);
    return fits && (p.rows <= product::FEW_ROWS || p.loads_in_fours);
}

// The sources are the queries and all rows of both caches, and then what the parameters name: the mask; the new keys, the
// new values and their rows; the positions; and the divisors. Any further one has the sinks. The wrapper checks the new rows'
// bound in each run.
static bool bind(const ggml_tensor *node, attention::Problem &p) {
    struct Parameters {
        float scale;
        int32_t queries, first_row, sequence_rows, length, has_mask, appends, rotates_new_keys, follows_write;
        int32_t rope_dims, pairs_halves, has_divisors; // no dims for no RoPE
        float base, position_scale, gain;
    };
    const auto given = parameters_of<Parameters>(node);
    const ggml_tensor *q = node->src[0], *keys = node->src[1], *values = node->src[2];
    if (!q || !keys || ggml_is_empty(q) || ggml_is_empty(keys) || given.queries < 1 || given.length < 1) {
        return false;
    }
    const int64_t size = q->ne[0], heads = q->ne[1], tokens = q->ne[2], kv_heads = keys->ne[1], rows = keys->ne[2];
    const int64_t sequences = tokens / given.queries;
    const auto is_cache = [&](const ggml_tensor *cache) {
        return has_shape(cache, GGML_TYPE_F16, size, kv_heads, rows) && (kv_heads == 1 || stride(cache, 1) == size) &&
               stride(cache, 2) == stride(keys, 2) && stride(cache, 2) % size == 0 && is_aligned(cache->data);
    };
    if ((size != 64 && size != 128) || tokens > attention::MAX_TOKENS || heads > UINT16_MAX || rows > INT32_MAX / 2 || given.length > attention::MAX_LENGTH ||
        heads % kv_heads || tokens % given.queries || !is_cache(keys) || !is_cache(values) ||
        !is_dense(node, GGML_TYPE_F32, ggml_nelements(q)) || !is_aligned(node->data) || given.first_row < 0 || given.sequence_rows < 0 ||
        given.first_row + (sequences - 1) * given.sequence_rows + given.length > rows) {
        return false;
    }
    p.keys = data<half>(keys);
    p.values = data<half>(values);
    p.row_stride = stride(keys, 2);
    p.first_row = given.first_row;
    p.sequence_rows = given.sequence_rows;
    p.length = given.length;
    p.tokens = int(tokens);
    p.queries = given.queries;
    p.heads = int(heads);
    p.kv_heads = int(kv_heads);
    p.size = int(size);
    p.scale = given.scale;
    p.result = data<float>(node);

    int next = 3;
    const auto bind_heads = [&](attention::Heads &to, const ggml_tensor *source, int64_t count) {
        return has_shape(source, GGML_TYPE_F32, size, count, tokens) &&
               (to = {data<float>(source), stride(source, 2), stride(source, 1)}, true);
    };
    p.has_early_inputs = !given.follows_write;
    const auto note_input = [&](const ggml_tensor *source) {
        p.has_early_inputs &= !source || owner(source)->op == GGML_OP_NONE;
        return source;
    };
    const auto take_indices = [&](const int *&to) {
        to = data<int>(node->src[next]);
        return is_dense(note_input(node->src[next++]), GGML_TYPE_I32, tokens);
    };
    if (given.has_mask) {
        const ggml_tensor *mask = note_input(node->src[next++]);
        if (!mask || !has_shape(mask, GGML_TYPE_F16, p.length, mask->ne[1] > 1 ? p.queries : 1, mask->ne[2] > 1 ? sequences : 1)) {
            return false;
        }
        p.mask = data<half>(mask);
        p.mask_query_stride = stride(mask, 1);
        p.mask_sequence_stride = stride(mask, 2);
    }
    if (given.appends && !(bind_heads(p.new_keys, node->src[next++], kv_heads) &&
                           bind_heads(p.new_values, node->src[next++], kv_heads) && take_indices(p.new_rows))) {
        return false;
    }
    if (given.rope_dims) {
        const ggml_tensor *divisors = given.has_divisors ? note_input(node->src[next + 1]) : nullptr;
        const float log2_ratio = float(-2.0 * std::log2(double(given.base)) / given.rope_dims);
        p.rope = {nullptr, data<float>(divisors), given.rope_dims, given.pairs_halves != 0, log2_ratio, given.position_scale, given.gain};
        p.rotates_new_keys = given.rotates_new_keys;
        if (given.rope_dims < 0 || given.rope_dims > size || given.rope_dims % 2 || !take_indices(p.rope.positions) ||
            (given.has_divisors && !is_dense(divisors, GGML_TYPE_F32, size / 2))) {
            return false;
        }
    }
    const ggml_tensor *sinks = node->src[next + (given.has_divisors != 0)];
    p.sinks = data<float>(sinks);
    return bind_heads(p.q, q, heads) && (!sinks || is_dense(sinks, GGML_TYPE_F32, heads));
}

// The sources are the matrix, the input's share of the gates, and the first hidden state and cell.
static bool bind(const ggml_tensor *node, lstm::Problem &p) {
    const ggml_tensor *matrix = node->src[0];
    const int64_t units = node->ne[0], sequences = node->ne[1], steps = node->ne[2] - 1;
    const bool is_f16 = matrix && matrix->type == GGML_TYPE_F16;
    p = {data<void>(matrix), is_f16, data<float>(node->src[1]), data<float>(node->src[2]), data<float>(node->src[3]),
         data<float>(node), int(steps), int(sequences), int(units), node->op_params[1] != 0};
    return !ggml_is_empty(node) && units <= lstm::MAX_UNITS && sequences <= lstm::MAX_SEQUENCES && steps < INT32_MAX &&
           is_dense(node, GGML_TYPE_F32, (steps + 1) * sequences * units) &&
           is_dense(matrix, is_f16 ? GGML_TYPE_F16 : GGML_TYPE_F32, 4 * units * units) &&
           is_dense(node->src[1], GGML_TYPE_F32, steps * sequences * 4 * units) &&
           is_dense(node->src[2], GGML_TYPE_F32, sequences * units) && is_dense(node->src[3], GGML_TYPE_F32, sequences * units);
}

// The sources are the kernel, the input, and then the bias, the residual, and alpha with its inverse, as the parameters name them.
static bool bind(const ggml_tensor *node, convolution::Problem &p) {
    struct Parameters {
        int32_t taps, stride, dilation, before, has_bias, has_residual, has_snake;
    };
    const auto given = parameters_of<Parameters>(node);
    const ggml_tensor *kernel = node->src[0];
    Sources sources{node->src + 1};
    if (!kernel || ggml_is_empty(kernel) || !sources.take_any(p.x, p.given, p.channels) || given.taps < 1 || given.stride < 1 ||
        given.dilation < 1 || given.before < 0) {
        return false;
    }
    const int64_t outputs = kernel->ne[1], steps = ggml_nelements(node) / outputs, width = int64_t(given.taps) * p.channels;
    if (outputs > convolution::MAX_OUTPUTS || steps < 1 || std::max(steps, width) * outputs > MAX_COUNT ||
        steps * given.stride + int64_t(given.taps) * given.dilation > MAX_COUNT || !is_dense(kernel, GGML_TYPE_F32, outputs * width) ||
        !is_dense(node, GGML_TYPE_F32, steps * outputs)) {
        return false;
    }
    p.kernel = data<float>(kernel);
    p.result = data<float>(node);
    p.steps = int(steps);
    p.outputs = int(outputs);
    p.taps = given.taps;
    p.stride = given.stride;
    p.dilation = given.dilation;
    p.before = given.before;
    p.loads_in_fours = (p.channels | p.x.stride) % 4 == 0 && is_aligned(p.x.data) && is_aligned(p.kernel);
    p.stores_in_pairs = outputs % 2 == 0 && is_aligned(p.result);
    return (!given.has_bias || sources.take(p.bias, 1, outputs)) && (!given.has_residual || sources.take(p.residual, steps, outputs)) &&
           (!given.has_snake || (sources.take_row(p.alpha, outputs) && sources.take_row(p.inverse, outputs)));
}

// The sources are the input, and then the scale, the shift, and alpha with its inverse, as the parameters name them.
static bool bind(const ggml_tensor *node, channels::Problem &p) {
    struct Parameters {
        float eps, slope;
        int32_t has_norm, has_scale, has_shift, has_snake;
    };
    const auto given = parameters_of<Parameters>(node);
    Sources sources{node->src};
    p.result = data<float>(node);
    p.has_norm = given.has_norm != 0;
    p.eps = given.eps;
    p.slope = given.slope;
    return sources.take_any(p.x, p.rows, p.channels) && p.channels <= channels::MAX_CHANNELS &&
           (!given.has_scale || sources.take_row(p.scale, p.channels)) && (!given.has_shift || sources.take_row(p.shift, p.channels)) &&
           (!given.has_snake || (sources.take_row(p.alpha, p.channels) && sources.take_row(p.inverse, p.channels))) &&
           is_dense(node, GGML_TYPE_F32, int64_t(p.rows) * p.channels);
}

static bool bind(const ggml_tensor *node, ranking::Problem &p) {
    p.result = data<float>(node);
    p.k = int(node->ne[0]);
    return Sources{node->src}.take_any(p.x, p.rows, p.width) && p.width <= ranking::MAX_WIDTH && p.k >= 1 &&
           p.k <= std::min(p.width, ranking::MAX_K) && is_dense(node, GGML_TYPE_F32, int64_t(p.rows) * p.k);
}

// Whether a kernel takes `node`. With a context, it is launched too.
static bool dispatch(const ggml_tensor *node, ggml_backend_cuda_context *context) {
    const auto attempt = [&](auto problem, auto launch) {
        const bool fits = bind(node, problem);
        if (fits && context) {
            launch(problem, *context);
        }
        return fits;
    };
    switch (node->op_params[0]) {
        case PRODUCT: return node->src[0] && attempt(product::Problem{}, product::launch_for(node->src[0]->type));
        case ATTENTION: return attempt(attention::Problem{}, node->ne[0] == 64 ? attention::launch<64> : attention::launch<128>);
        case LSTM: return attempt(lstm::Problem{}, lstm::launch);
        case CONVOLUTION: return attempt(convolution::Problem{}, convolution::launch);
        case CHANNELS: return attempt(channels::Problem{}, channels::launch);
        case TOP_K: return attempt(ranking::Problem{}, ranking::launch);
        default: return false;
    }
}

// From Ampere on. The first test rules out other makers' cards, and builds for older ones alone.
static bool has_kernels(ggml_backend_dev_t device) {
    for (int index = 0; index < ggml_cuda_info().device_count; index++) {
        if (ggml_backend_reg_dev_get(device->reg, index) == device) {
            const auto &card = ggml_cuda_info().devices[index];
            return ampere_mma_available(card.cc) && card.smpbo >= LEAST_SHARED_ROOM && card.supports_cooperative_launch &&
                   card.nsm >= lstm::LEAST_MULTIPROCESSORS;
        }
    }
    return false;
}

static bool takes(const ggml_tensor *node) {
    return dispatch(node, nullptr);
}

// Page-locks host memory, so that the card can write to it directly. Without a size, it unlocks it again.
static bool pin(void *memory, size_t bytes) {
    if (std::getenv("GGML_CUDA_NO_PINNED")) {
        return false;
    }
    const cudaError_t error = bytes ? cudaHostRegister(memory, bytes, cudaHostRegisterPortable) : cudaHostUnregister(memory);
    (void) cudaGetLastError(); // ggml would take it for its next launch's
    return error == cudaSuccess;
}

static void *(*stock_function)(ggml_backend_reg_t, const char *);

// The number in these names changes with any `Parameters`, or with what is taken.
static void *find_function(ggml_backend_reg_t registry, const char *name) {
    if (std::strcmp(name, "ggml_rs_has_kernels_5") == 0) {
        return reinterpret_cast<void *>(has_kernels);
    }
    if (std::strcmp(name, "ggml_rs_takes_5") == 0) {
        return reinterpret_cast<void *>(takes);
    }
    if (std::strcmp(name, "ggml_rs_pin_5") == 0) {
        return reinterpret_cast<void *>(pin);
    }
    return stock_function(registry, name);
}

} // namespace ggml_rs

void ggml_cuda_our_op_or_loss(ggml_backend_cuda_context &context, ggml_tensor *node) {
    if (node->op_params[0] == 0) {
        return ggml_cuda_cross_entropy_loss(context, node);
    }
    const bool fits = ggml_rs::dispatch(node, &context);
    GGML_ASSERT(fits && "the wrapper asks when it plans a graph");
}

ggml_backend_reg_t ggml_backend_cuda_reg() {
    static const ggml_backend_reg_t registry = [] {
        const ggml_backend_reg_t stock = ggml_backend_cuda_stock_reg();
        ggml_rs::stock_function = stock->iface.get_proc_address;
        stock->iface.get_proc_address = ggml_rs::find_function;
        return stock;
    }();
    return registry;
}

GGML_BACKEND_DL_IMPL(ggml_backend_cuda_reg)
