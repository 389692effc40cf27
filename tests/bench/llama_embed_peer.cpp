// Answers each line "BATCH REPEATS LENGTH..." with the tokens a second at which llama.cpp embeds texts of those lengths,
// packed up to BATCH tokens at a time, as `ggml-bench embed` does.   usage: llama_embed_peer MODEL.gguf THREADS FLASH
#include "llama.h"
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <numeric>
#include <sstream>
#include <vector>

constexpr int MAX_TOKENS = 512, MAX_TEXTS = 32, CLS = 101, SEP = 102;

static void add_text(llama_batch &batch, int sequence, int length) {
    for (int at = 0; at < length; at++) {
        const int row = batch.n_tokens++;
        batch.token[row] = at == 0 ? CLS : at == length - 1 ? SEP : 2000 + (length + at) * 37 % 20000;
        batch.pos[row] = at;
        batch.n_seq_id[row] = 1;
        batch.seq_id[row][0] = sequence;
        batch.logits[row] = true;
    }
}

static void embed(llama_context *ctx, llama_batch &batch, int texts, std::vector<std::vector<float>> &vectors) {
    if (llama_encode(ctx, batch)) exit(1);
    const int width = llama_model_n_embd(llama_get_model(ctx));
    for (int text = 0; text < texts; text++) {
        const float *pooled = llama_get_embeddings_seq(ctx, text);
        const float length = std::sqrt(std::inner_product(pooled, pooled + width, pooled, 0.0f));
        for (float &value : vectors.emplace_back(pooled, pooled + width)) value /= length;
    }
    batch.n_tokens = 0;
}

int main(int, char **argv) {
    llama_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    llama_backend_init();
    llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 1;
    llama_context_params p = llama_context_default_params();
    p.n_ctx = p.n_batch = p.n_ubatch = MAX_TOKENS;
    p.n_seq_max = MAX_TEXTS;
    p.embeddings = p.kv_unified = true;
    p.n_threads = p.n_threads_batch = atoi(argv[2]);
    p.flash_attn_type = atoi(argv[3]) ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    llama_context *ctx = llama_init_from_model(model, p);
    if (!ctx) return 1;
    llama_batch batch = llama_batch_init(MAX_TOKENS, 0, 1);
    for (std::string line; std::getline(std::cin, line);) {
        std::istringstream numbers(line);
        int most, repeats;
        numbers >> most >> repeats;
        const std::vector<int> lengths{std::istream_iterator<int>(numbers), {}};
        const int64_t started = ggml_time_us();
        for (int repeat = 0; repeat < repeats; repeat++) {
            std::vector<std::vector<float>> vectors;
            int texts = 0;
            for (int length : lengths) {
                if (texts == MAX_TEXTS || (texts && batch.n_tokens + length > most)) {
                    embed(ctx, batch, texts, vectors);
                    texts = 0;
                }
                add_text(batch, texts++, length);
            }
            embed(ctx, batch, texts, vectors);
        }
        const double tokens = repeats * std::accumulate(lengths.begin(), lengths.end(), 0.0);
        std::cout << tokens * 1e6 / (ggml_time_us() - started) << std::endl;
    }
}
