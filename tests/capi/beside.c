// Calls our library and another ggml in one program. Run it in the folder of the test models.

#include "expect.h"

#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <ggml.h>

static void their_log(enum ggml_log_level level, const char *text, void *data) {
    (void)level;
    (void)text;
    (void)data;
}

// A quantised product: 32 twos against 32 threes.
static void use_theirs(void) {
    struct ggml_context *context = ggml_init((struct ggml_init_params){.mem_size = 1 << 20});
    struct ggml_tensor *twos = ggml_set_f32(ggml_new_tensor_1d(context, GGML_TYPE_F32, 32), 2);
    struct ggml_tensor *threes = ggml_set_f32(ggml_new_tensor_1d(context, GGML_TYPE_F32, 32), 3);
    struct ggml_tensor *product = ggml_mul_mat(context, ggml_cast(context, twos, GGML_TYPE_Q8_0), threes);
    struct ggml_cgraph *graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, product);
    EXPECT(ggml_graph_compute_with_ctx(context, graph, 1) == GGML_STATUS_SUCCESS);
    EXPECT(ggml_get_f32_1d(product, 0) > 191.5f && ggml_get_f32_1d(product, 0) < 192.5f);
    EXPECT(ggml_backend_dev_count() == 1);
    ggml_free(context);
}

static void use_ours(void) {
    gm_llm *llm;
    gm_chat *chat;
    gm_load_options load = {.size = sizeof load, .threads = 1, .quantize = "Q8_0"};
    gm_reply_options greedy = {.size = sizeof greedy, .max_tokens = {1, 16}, .temperature = {1, 0}};
    gm_reply reply = {.size = sizeof reply};
    OK(gm_llm_load("llama", &load, &llm));
    OK(gm_chat_new(llm, NULL, &chat));
    OK(gm_chat_send(chat, "Hello there", &greedy));
    OK(gm_chat_finish(chat, &reply));
    EXPECT(reply.tokens == 16);
    OK(gm_chat_free(chat));
    OK(gm_llm_free(llm));
}

int main(void) {
    ggml_log_set(their_log, NULL);
    use_theirs();
    use_ours();
    use_theirs();

    // Our library sets its ggml's log, so this would have changed if the two were one.
    ggml_log_callback log;
    void *data;
    ggml_log_get(&log, &data);
    EXPECT(log == their_log);
    return EXIT_SUCCESS;
}
