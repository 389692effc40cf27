// All steps of an LSTM in one launch.
//
// A warp owns one unit, and keeps the four rows of its gates in registers. The results start out marked as missing, and a
// step waits for those of the one before by reading them until they are there, which is faster than a barrier.
#pragma once

#include "launch.cuh"

#include <cooperative_groups.h>

namespace ggml_rs::lstm {

constexpr int WARPS = 8;
constexpr int MAX_UNITS = 512;
constexpr int RESIDENT_BLOCKS = 2; // on a multiprocessor
constexpr int LEAST_MULTIPROCESSORS = MAX_UNITS / WARPS / RESIDENT_BLOCKS;
constexpr int MAX_SEQUENCES = WARP_SIZE;
constexpr uint32_t MISSING = ~0u; // a NaN that no arithmetic gives

struct Problem {
    const void *matrix; // [4 * units, units]: the input gate, the forget gate, the candidate and the output gate
    bool is_f16;
    const float *inputs; // [steps, sequences, 4 * units]
    const float *hidden, *cell; // [sequences, units]
    float *result; // [steps + 1, sequences, units]: each step's hidden state, and then the last cell
    int steps, sequences, units;
    bool reverse;
};

static __device__ __forceinline__ float sigmoid(float x) {
    return 1.0f / (1.0f + expf(-x));
}

// Fast math's `tanhf` has only 11 bits.
static __device__ __forceinline__ float precise_tanh(float x) {
    return 2.0f * sigmoid(2.0f * x) - 1.0f;
}

static __global__ void __launch_bounds__(WARPS * WARP_SIZE, RESIDENT_BLOCKS) run_steps(const Problem p) {
#if __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
    const int lane = threadIdx.x % WARP_SIZE;
    const int unit = min(int(blockIdx.x * WARPS + threadIdx.x / WARP_SIZE), p.units - 1);
    // A lane has the cell of one sequence.
    const bool has_cell = blockIdx.x * WARPS + threadIdx.x / WARP_SIZE < p.units && lane < p.sequences;

    float weights[MAX_UNITS / WARP_SIZE][4];
#pragma unroll
    for (int at = 0; at < 4 * MAX_UNITS / WARP_SIZE; at++) {
        const int column = at / 4 * WARP_SIZE + lane;
        const int index = (at % 4 * p.units + unit) * p.units + column;
        weights[at / 4][at % 4] = column >= p.units ? 0.0f
                                  : p.is_f16        ? float(static_cast<const half *>(p.matrix)[index])
                                                    : static_cast<const float *>(p.matrix)[index];
    }

    const auto state_of = [&](int step) { return p.result + int64_t(step) * p.sequences * p.units; };
    for (int64_t at = blockIdx.x * blockDim.x + threadIdx.x; at < state_of(p.steps) - p.result; at += gridDim.x * blockDim.x) {
        p.result[at] = __uint_as_float(MISSING);
    }
    cooperative_groups::this_grid().sync();

    __shared__ float two_states[2][MAX_UNITS];
    int side = 0;
    const volatile float *previous = p.hidden;
    float cell = has_cell ? p.cell[lane * p.units + unit] : 0.0f;
    for (int turn = 0; turn < p.steps; turn++) {
        const int step = p.reverse ? p.steps - 1 - turn : turn;
        float gates[4];
#pragma unroll
        for (int gate = 0; gate < 4; gate++) {
            gates[gate] = has_cell ? p.inputs[((int64_t(step) * p.sequences + lane) * 4 + gate) * p.units + unit] : 0.0f;
        }
        for (int sequence = 0; sequence < p.sequences; sequence++) {
            float *state = two_states[side ^= 1];
            for (int column = threadIdx.x; column < p.units; column += blockDim.x) {
                float value;
                do {
                    value = previous[sequence * p.units + column];
                } while (turn > 0 && __float_as_uint(value) == MISSING);
                state[column] = value;
            }
            __syncthreads();
            float sums[4] = {};
#pragma unroll
            for (int at = 0; at < MAX_UNITS / WARP_SIZE; at++) {
                const int column = at * WARP_SIZE + lane;
                const float hidden = column < p.units ? state[column] : 0.0f;
#pragma unroll
                for (int gate = 0; gate < 4; gate++) {
                    sums[gate] += weights[at][gate] * hidden;
                }
            }
#pragma unroll
            for (int gate = 0; gate < 4; gate++) {
                const float sum = warp_reduce_sum(sums[gate]);
                gates[gate] += lane == sequence ? sum : 0.0f;
            }
        }
        if (has_cell) {
            cell = cell * sigmoid(gates[1]) + precise_tanh(gates[2]) * sigmoid(gates[0]);
            static_cast<volatile float *>(state_of(step))[lane * p.units + unit] = precise_tanh(cell) * sigmoid(gates[3]);
        }
        previous = state_of(step);
    }
    if (has_cell) {
        state_of(p.steps)[lane * p.units + unit] = cell;
    }
#else
    GGML_UNUSED(p);
    NO_DEVICE_CODE;
#endif // __CUDA_ARCH__ >= GGML_CUDA_CC_AMPERE
}

// All blocks must be on the card at once.
static void launch(Problem p, ggml_backend_cuda_context &context) {
    void *arguments[] = {&p};
    CUDA_CHECK(cudaLaunchCooperativeKernel(run_steps, divide_up(p.units, WARPS), WARPS * WARP_SIZE, arguments, 0, context.stream()));
}

} // namespace ggml_rs::lstm
