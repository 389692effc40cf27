// Answers each line of stdin, token by token. Answers go to stdout, and a model's reasoning to stderr.
//
//   chat MODEL [MAX_TOKENS [SEED]]

#include <ggml_models.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int report(void) {
    fprintf(stderr, "error: %s\n", gm_last_error());
    return EXIT_FAILURE;
}

static int answer(gm_chat *chat, const char *question, const gm_reply_options *options) {
    gm_token token = {.size = sizeof token};
    gm_status status = gm_chat_send(chat, question, options);
    while (status == GM_OK && (status = gm_chat_next(chat, &token)) == GM_OK) {
        fwrite(token.reasoning, 1, token.reasoning_length, stderr);
        fwrite(token.text, 1, token.text_length, stdout);
        fflush(stdout);
    }
    gm_reply reply = {.size = sizeof reply};
    if (status != GM_END || gm_chat_finish(chat, &reply) != GM_OK) {
        return report();
    }
    putchar('\n');
    fflush(stdout);
    if (reply.finish_reason == GM_FINISH_LENGTH) {
        fprintf(stderr, "(cut short after %u tokens)\n", (unsigned)reply.tokens);
    }
    return EXIT_SUCCESS;
}

static int answer_lines(gm_chat *chat, const gm_reply_options *options) {
    static char line[1 << 16];
    while (fgets(line, sizeof line, stdin)) {
        size_t length = strcspn(line, "\r\n");
        if (length == sizeof line - 1) {
            fprintf(stderr, "error: a line is longer than %zu bytes\n", length - 1);
            return EXIT_FAILURE;
        }
        line[length] = '\0';
        if (length > 0 && answer(chat, line, options) != EXIT_SUCCESS) {
            return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 4) {
        fprintf(stderr, "usage: chat MODEL [MAX_TOKENS [SEED]]\n");
        return 2;
    }
    gm_chat_options setup = {.size = sizeof setup, .system_prompt = "You are a helpful assistant. Answer briefly."};
    gm_reply_options options = {.size = sizeof options, .temperature = {1, 0.7f}, .top_k = {1, 40}, .top_p = {1, 0.95f}};
    if (argc > 2) {
        options.max_tokens = (gm_maybe_uint){1, strtoull(argv[2], NULL, 10)};
    }
    if (argc > 3) {
        options.seed = (gm_maybe_uint){1, strtoull(argv[3], NULL, 10)};
    }

    gm_llm *llm = NULL;
    gm_chat *chat = NULL;
    int ready = gm_llm_load(argv[1], NULL, &llm) == GM_OK && gm_chat_new(llm, &setup, &chat) == GM_OK;
    gm_llm_free(llm); // the chat keeps the weights
    int result = ready ? answer_lines(chat, &options) : report();
    gm_chat_free(chat);
    return result;
}
