// Speech, transcription, chat and embeddings from C. Generated from src/capi: do not edit.
//
// These rules hold unless a declaration says otherwise.
//
// Errors. A function returns a gm_status. A negative one is a failure, which gm_last_error explains. A null pointer,
// invalid UTF-8, an unknown constant or a panic in the library is a failure, never a crash. Unless a call gives GM_OK,
// the outputs that it was able to use are null or zero.
//
// Pointers. One that is not null must be valid and aligned, and outputs must not overlap. Strings are UTF-8 and end in
// a zero byte. Strings and structs that are passed in stay the caller's, and are not used after the call returns.
// Strings and samples that come out belong to the library: never free or change them.
//
// Handles. A handle that comes out belongs to the caller, who frees it once with its own gm_*_free, when no other call
// is using it. Handles may be freed in any order, on any thread, and freeing null does nothing.
//
// Threads. Any function may be called on any thread. Threads may share every handle but a gm_speech, a gm_chat or a
// gm_call: on those, a call that overlaps another gives GM_ERROR_STATE. A callback must return, and not throw or longjmp.
//
// Structs. Fill one with zeros, and set `size` to its sizeof. Zero is each option's default, and null options are all
// defaults. Structs grow only at the end, so a program works with later versions of the library, and with earlier ones
// unless it sets an option that they lack.

#ifndef GGML_MODELS_H
#define GGML_MODELS_H

#include <stddef.h>
#include <stdint.h>

// The version of this header.
#define GM_VERSION "0.1.0"

// A chapter begins. Its text is its title.
#define GM_MARK_CHAPTER 1

// A sentence, or one of Dia's pieces. The marks of its words follow it.
#define GM_MARK_SENTENCE 2

// A written word, or anything else that is read as a whole, such as "$4.50".
#define GM_MARK_WORD 3

// One conversation and its working memory. Only one function may use it at a time, from any thread.
typedef struct gm_call gm_call;

// A flag that ends the loads, speech, replies and other work whose options name it. It is never lowered, so make one for each
// piece of work. Any threads may use it at once.
typedef struct gm_cancel gm_cancel;

// A conversation and its KV cache. Each turn computes only what is new. It takes one call at a time, from any thread.
//
// A reply joins the conversation as far as it was pulled, without its reasoning. If it failed or never began, the
// user's message is taken back instead.
typedef struct gm_chat gm_chat;

// Where weights live and models run. Any threads may use it at once.
typedef struct gm_device gm_device;

// A loaded embedding model. Any threads may use it at once.
typedef struct gm_embedder gm_embedder;

// A loaded language model. Any threads may use it at once.
typedef struct gm_llm gm_llm;

// A loaded Moshi or PersonaPlex. Any threads may use it at once.
typedef struct gm_moshi gm_moshi;

// A loaded cross-encoder. Any threads may use it at once.
typedef struct gm_reranker gm_reranker;

// One utterance and its working memory. It takes one call at a time, from any thread.
typedef struct gm_speech gm_speech;

// A loaded Whisper. Any threads may use it at once.
typedef struct gm_stt gm_stt;

// What a recording says. Any threads may use it at once.
typedef struct gm_transcript gm_transcript;

// A loaded speech model. Any threads may use it at once.
typedef struct gm_tts gm_tts;

// Who speaks. It suits every model of one architecture, and any threads may use it at once.
typedef struct gm_voice gm_voice;

// How a call went: `GM_OK`, `GM_END`, or a negative `GM_ERROR_*`. Later versions may add errors.
typedef int32_t gm_status;

// An option for which zero is a value like any other: `{1, 0.7f}` sets it.
typedef struct gm_maybe_float {
    // Zero asks for the default.
    uint32_t is_set;
    // Read only if `is_set`.
    float value;
} gm_maybe_float;

// As `gm_maybe_float`, for a whole number.
typedef struct gm_maybe_uint {
    // Zero asks for the default.
    uint64_t is_set;
    // Read only if `is_set`.
    uint64_t value;
} gm_maybe_uint;

// How the model speaks. Prompts are for PersonaPlex, and give `GM_ERROR_REQUEST` with Moshi.
typedef struct gm_call_options {
    // `sizeof(gm_call_options)`.
    size_t size;
    // Ends the call.
    const struct gm_cancel *cancel;
    // The model's role, or null.
    const char *text_prompt;
    // The path of one of PersonaPlex's `.pt` voices, or null. No code in it runs.
    const char *voice_file;
    // In place of `voice_file`, a mono recording of 0.4 to 60 s, or null.
    const float *voice_samples;
    // The number of `voice_samples`.
    size_t voice_sample_count;
    // Their rate in Hz.
    uint64_t voice_sample_rate;
    // The model's by default, or 0.7. Zero takes the likeliest token.
    struct gm_maybe_float text_temperature;
    // The model's by default, or 25. Zero is all.
    struct gm_maybe_uint text_topk;
    // The same two seeds give the same replies on the same device and build.
    struct gm_maybe_uint text_seed;
    // The model's by default, or 0.8. Zero takes the likeliest code.
    struct gm_maybe_float audio_temperature;
    // The model's by default, or 250. Zero is all.
    struct gm_maybe_uint audio_topk;
    // See `text_seed`.
    struct gm_maybe_uint audio_seed;
    // Above 0, makes the model speak less.
    struct gm_maybe_float pad_mult;
    // Above 1, makes recent text tokens less likely.
    struct gm_maybe_float repetition_penalty;
    // How many text tokens are recent: 64 by default.
    struct gm_maybe_uint repetition_penalty_context;
} gm_call_options;

// What the model said. It lasts until the next `gm_call_push` on its call, or until that is freed.
typedef struct gm_call_reply {
    // The caller sets this to `sizeof(gm_call_reply)`.
    size_t size;
    // Whole UTF-8 characters, and a zero byte. It is often empty.
    const char *text;
    // The bytes of `text`, without the zero byte.
    size_t text_length;
    // Mono audio: a frame for each frame heard, except that Moshi gives none for the first.
    const float *samples;
    // The number of `samples`.
    size_t sample_count;
} gm_call_reply;

// How to start a conversation.
typedef struct gm_chat_options {
    // `sizeof(gm_chat_options)`.
    size_t size;
    // Instructions for the model. Null leaves that to its template.
    const char *system_prompt;
    // The most tokens in the conversation. Zero is the model's `default_context`.
    size_t context;
    // The type of the KV cache: "F32", "F16", or "Q8_0" for about half of F16's memory. Null is F16, unless the weights
    // were loaded as F32.
    const char *cache_type;
} gm_chat_options;

// How one reply is generated. A sampling option that is not set has the value that the model's files ask for, and is
// off if they name none. Sampling applies the penalties, then temperature, top-k, top-p and min-p.
typedef struct gm_reply_options {
    // `sizeof(gm_reply_options)`.
    size_t size;
    // Ends the reply.
    const struct gm_cancel *cancel;
    // The answer ends before the first of these. It may be null if there are none.
    const char *const *stop_strings;
    // How many there are.
    size_t stop_string_count;
    // The most tokens to generate. The context is always a limit.
    struct gm_maybe_uint max_tokens;
    // Fixes the draws, which otherwise differ each time.
    struct gm_maybe_uint seed;
    // Divides the logits. Zero always takes the most likely token.
    struct gm_maybe_float temperature;
    // Keeps this many of the most likely tokens. Zero keeps all.
    struct gm_maybe_uint top_k;
    // Keeps the fewest tokens whose probabilities add up to this.
    struct gm_maybe_float top_p;
    // Drops tokens less likely than this times the most likely one.
    struct gm_maybe_float min_p;
    // Above 1, makes tokens in the prompt or the reply less likely.
    struct gm_maybe_float repetition_penalty;
    // Is subtracted from a token's logit for each time that it is in the reply.
    struct gm_maybe_float frequency_penalty;
    // Is subtracted from a token's logit if it is in the reply.
    struct gm_maybe_float presence_penalty;
    // The answer is JSON that is valid for this JSON Schema. Set at most one of this and the next two.
    const char *json_schema;
    // The answer matches this regular expression.
    const char *regex;
    // The answer follows this grammar, in Lark.
    const char *grammar;
    // What the model may call: a JSON list, as in OpenAI's API.
    const char *tools;
    // "auto", which null is too, "none", "required", or a tool's name.
    const char *tool_choice;
    // Unless this is zero, the reply has at most one call.
    size_t no_parallel_tool_calls;
    // "none", "low", "medium" or "high", for a model whose template takes it.
    const char *reasoning_effort;
    // Tokens whose logits are to change. It may be null if there are none.
    const uint32_t *bias_tokens;
    // What is added to each. Minus infinity rules a token out.
    const float *biases;
    // How many there are.
    size_t bias_count;
} gm_reply_options;

// What one token adds to a reply. Either string may be empty, as text is held back while it could be half a character
// or a stop string. Both are whole UTF-8 with a zero byte after them, and a model may write zero bytes of its own.
typedef struct gm_token {
    // The caller sets this to `sizeof(gm_token)`.
    size_t size;
    // More of the answer.
    const char *text;
    // In bytes.
    size_t text_length;
    // More of what a reasoning model thinks before it answers, without the tags.
    const char *reasoning;
    // In bytes.
    size_t reasoning_length;
    // The token's id, or -1 for the one that stops the reply.
    ptrdiff_t id;
    // How many tool calls have begun. `gm_chat_tool_call` gives each as far as it has come.
    size_t tool_call_count;
} gm_token;

// Why a reply ended: one of `GM_FINISH_*`. Later versions may add reasons.
typedef int32_t gm_finish_reason;

// A whole reply: its tokens joined.
typedef struct gm_reply {
    // The caller sets this to `sizeof(gm_reply)`.
    size_t size;
    // The answer.
    const char *text;
    // In bytes.
    size_t text_length;
    // The reasoning.
    const char *reasoning;
    // In bytes.
    size_t reasoning_length;
    // How many tokens were generated, without the one that stopped the reply.
    uint32_t tokens;
    // Why it ended.
    gm_finish_reason finish_reason;
    // How many tool calls it ends with. The last may be incomplete unless the reason is `GM_FINISH_TOOL_CALLS`.
    size_t tool_call_count;
} gm_reply;

// A model's call to a tool.
typedef struct gm_tool_call {
    // The caller sets this to `sizeof(gm_tool_call)`.
    size_t size;
    // The tool.
    const char *name;
    // An object in JSON.
    const char *arguments;
} gm_tool_call;

// Who a message is from: one of `GM_ROLE_*`.
typedef int32_t gm_role;

// Facts about a device. The strings last as long as its handle.
typedef struct gm_device_info {
    // The caller sets this to `sizeof(gm_device_info)`.
    size_t size;
    // The name that `gm_device_open` takes.
    const char *name;
    // The hardware's own name.
    const char *description;
    // Its family, such as "CPU", "CUDA", "Metal" or "Vulkan".
    const char *kind;
    // The bytes that are free now.
    uint64_t memory_available;
    // Zero if the device does not say.
    uint64_t memory_total;
} gm_device_info;

// What a progress report is about: one of `GM_STAGE_*`. Later versions may add stages.
typedef int32_t gm_stage;

// Told how far a stage has come. It runs on the thread of the call that is doing the work, and may cancel it.
typedef void (*gm_progress_callback)(void *data, gm_stage stage, uint64_t done, uint64_t total);

// How to load a model. None of it is used after the load returns.
typedef struct gm_load_options {
    // `sizeof(gm_load_options)`.
    size_t size;
    // Null is the best device for the model.
    const struct gm_device *device;
    // CPU threads for each piece of work. Zero is one for each free physical core; there are never more than cores.
    size_t threads;
    // The type to convert matrices to, such as "Q8_0", "Q4_K" or "F16". Null keeps the file's. Codecs stay F32.
    // "Q4_K_M" and "Q5_K_M" are llama.cpp's mixtures in a language model, and Q4_K and Q5_K in any other.
    const char *quantize;
    // For a model whose audio codec is a separate file, as Dia's is: its path or Hub id. Null is the usual one.
    const char *codec;
    // Ends the load.
    const struct gm_cancel *cancel;
    // Told about downloads and loading.
    gm_progress_callback progress;
    // Passed to `progress`.
    void *progress_data;
} gm_load_options;

// Facts about an embedding model. The string lasts as long as its handle.
typedef struct gm_embedder_info {
    // The caller sets this to `sizeof(gm_embedder_info)`.
    size_t size;
    // "mean", "cls" or "last".
    const char *pooling;
    // The floats in a whole vector.
    size_t dimensions;
    // The most tokens in a text.
    size_t max_tokens;
    // 1 if vectors have unit length, and otherwise 0.
    size_t normalizes;
} gm_embedder_info;

// How texts are embedded.
typedef struct gm_embed_options {
    // `sizeof(gm_embed_options)`.
    size_t size;
    // Ends the work.
    const struct gm_cancel *cancel;
    // Keeps only this many floats of each vector, before any normalisation. Zero keeps all.
    size_t dimensions;
} gm_embed_options;

// Facts about a language model. The string lasts as long as its handle.
typedef struct gm_llm_info {
    // The caller sets this to `sizeof(gm_llm_info)`.
    size_t size;
    // Such as "llama" or "qwen3".
    const char *architecture;
    // The longest context that the model was made for, in tokens.
    size_t trained_context;
    // The context of a chat that asks for none.
    size_t default_context;
} gm_llm_info;

// How much a log message matters: one of `GM_LOG_*`.
typedef int32_t gm_log_level;

// Given each message, which lasts until it returns. It may run on any thread, but never on two at once, and must not
// wait for a thread that is in the library. Inside it, all calls but `gm_cancel_request` give `GM_ERROR_STATE`.
typedef void (*gm_log_callback)(void *data, gm_log_level level, const char *message);

// What loading Moshi takes beside a `gm_load_options`, whose `codec` is Mimi.
typedef struct gm_moshi_options {
    // `sizeof(gm_moshi_options)`.
    size_t size;
    // The SentencePiece model's path or Hub id. Null is the file that comes with the model.
    const char *tokenizer;
    // The frames by which each speaker's other codebooks lag the first, up to 4. The default is the model's, or 1.
    struct gm_maybe_uint acoustic_delay;
} gm_moshi_options;

// Facts about a Moshi. The string lasts as long as its handle.
typedef struct gm_moshi_info {
    // The caller sets this to `sizeof(gm_moshi_info)`.
    size_t size;
    // "Moshi" or "PersonaPlex".
    const char *name;
    // Samples a second, in and out.
    size_t sample_rate;
    // The samples that the model takes and gives at a time.
    size_t frame_samples;
    // 1 if calls take text and voice prompts, or 0.
    size_t takes_prompts;
} gm_moshi_info;

// Facts about a reranker.
typedef struct gm_reranker_info {
    // The caller sets this to `sizeof(gm_reranker_info)`.
    size_t size;
    // The most tokens in the query and one document together.
    size_t max_tokens;
} gm_reranker_info;

// How documents are scored.
typedef struct gm_rerank_options {
    // `sizeof(gm_rerank_options)`.
    size_t size;
    // Ends the work.
    const struct gm_cancel *cancel;
} gm_rerank_options;

// How to speak. Setting an option that the model lacks gives `GM_ERROR_REQUEST`.
typedef struct gm_speech_options {
    // `sizeof(gm_speech_options)`.
    size_t size;
    // Ends the speech.
    const struct gm_cancel *cancel;
    // Told after each step, during calls on the speech.
    gm_progress_callback progress;
    // Passed to `progress`. It must last until the speech is freed.
    void *progress_data;
    // The same seed gives the same audio on the same device and build.
    struct gm_maybe_uint seed;
    // How much randomness. Zero is none: the likeliest tokens, or no noise.
    struct gm_maybe_float temperature;
    // Token option: draw among this many of the likeliest. Zero is all.
    struct gm_maybe_uint top_k;
    // Token option: draw among the likeliest that add up to this probability.
    struct gm_maybe_float top_p;
    // Token option: above 1, makes a token less likely for each step that it has just been repeated.
    struct gm_maybe_float repetition_penalty;
    // Token option: the strength of classifier-free guidance.
    struct gm_maybe_float cfg_scale;
    // Token option: the most steps to generate.
    struct gm_maybe_uint max_tokens;
    // From 0.25 to 4. At 2 the speech takes half the time, at the same pitch.
    struct gm_maybe_float speed;
    // Not zero: end at 3 s of silence, and trim a silent end.
    uint64_t vad;
    // Who speaks, as [S1] or with no tag. Null is the model's default.
    const struct gm_voice *voice;
    // Samples a second, from 1,000 to 768,000. Zero is the model's own.
    size_t sample_rate;
    // Who speaks as [S2], [S3] and so on.
    const struct gm_voice *const *other_voices;
    // How many of those there are.
    size_t other_voice_count;
    // The text of a lexicon. Each line has a word, a tab, and a respelling or /phonemes/.
    const char *lexicon;
    // Only these chapters, such as "3" or "3-5".
    const char *chapters;
    // "srt" or "vtt", for `gm_speech_subtitles`.
    const char *subtitles;
    // Not zero: compute no audio. Each pull gives marks, and no samples.
    size_t dry_run;
    // Brings each sentence to this loudness, from -40 to -12 LUFS.
    struct gm_maybe_float loudness;
} gm_speech_options;

// A place in a speech. Times are seconds from the start of its audio. Strings last until it is pulled again or freed.
typedef struct gm_mark {
    // The caller sets this to `sizeof(gm_mark)`.
    size_t size;
    // As it was written, less its markup.
    const char *text;
    // A sentence's words as they are said. This and the next two are empty for other marks.
    const char *spoken;
    // A sentence's phonemes, unless the model is Dia.
    const char *phonemes;
    // The name of a sentence's voice.
    const char *voice;
    // A `GM_MARK_*`. Pass over any other.
    size_t kind;
    // When it starts.
    double start;
    // When it ends. For a chapter, this is its start.
    double end;
    // The silence that is added after a sentence.
    double pause;
    // A chapter's number, from 1.
    uint64_t number;
} gm_mark;

// How a recording is transcribed.
typedef struct gm_transcribe_options {
    // `sizeof(gm_transcribe_options)`.
    size_t size;
    // Ends the work.
    const struct gm_cancel *cancel;
    // The language that is spoken, such as "de" or "German". Null detects it.
    const char *language;
    // Text that suggests names, spelling and style.
    const char *prompt;
    // Not zero: write English, whatever is spoken.
    size_t translate;
    // Not zero: time each word, which also lets subtitles divide long segments.
    size_t word_times;
    // Not zero: transcribe everything, with no voice activity detection.
    size_t no_vad;
    // Not zero: keep the first attempt, even if it loops.
    size_t no_fallback;
    // That of the first attempt, from 0 to 1. The default is 0.
    struct gm_maybe_float temperature;
} gm_transcribe_options;

// The whole of a transcript. The strings last as long as its handle.
typedef struct gm_transcript_info {
    // The caller sets this to `sizeof(gm_transcript_info)`.
    size_t size;
    // All of the text.
    const char *text;
    // The code of the language that is spoken, or "" if none was given and nobody spoke.
    const char *language;
    // The text as a file of SubRip subtitles.
    const char *srt;
    // The same in WebVTT.
    const char *vtt;
    // How many marks `gm_transcript_mark` gives.
    size_t mark_count;
    // The length of the recording.
    double seconds;
} gm_transcript_info;

// Facts about a speech model. The string lasts as long as its handle.
typedef struct gm_tts_info {
    // The caller sets this to `sizeof(gm_tts_info)`.
    size_t size;
    // The architecture, such as "Piper" or "Dia".
    const char *name;
    // Samples a second. Audio is mono.
    uint32_t sample_rate;
    // 1 if the model takes the token options of `gm_speech_options`, or else 0.
    uint32_t draws_tokens;
    // 1 if the model takes the `speed` of `gm_speech_options`, or else 0.
    uint64_t takes_speed;
} gm_tts_info;

// Instructions for the model.
#define GM_ROLE_SYSTEM 1

// The person.
#define GM_ROLE_USER 2

// The model.
#define GM_ROLE_ASSISTANT 3

// A failure. Those that fail a call come as its status instead.
#define GM_LOG_ERROR 1

// Something that the user should know, such as an option that had to be changed.
#define GM_LOG_WARN 2

// Something that may explain a failure or a slow run, such as a back end's own complaint.
#define GM_LOG_INFO 3

// Detail for a bug report.
#define GM_LOG_DEBUG 4

// Fetching a file, in bytes.
#define GM_STAGE_DOWNLOAD 1

// Reading weights, in bytes.
#define GM_STAGE_LOAD 2

// Generating, in the model's own steps. It may end before the total.
#define GM_STAGE_GENERATE 3

// The model ended it, or came to a stop string.
#define GM_FINISH_STOP 1

// It reached `max_tokens`, or filled the context.
#define GM_FINISH_LENGTH 2

// Its `gm_cancel` was requested.
#define GM_FINISH_CANCELLED 3

// The model has called tools, and awaits `gm_chat_send_results`.
#define GM_FINISH_TOOL_CALLS 4

// Success.
#define GM_OK 0

// There is nothing more to pull. This is not an error.
#define GM_END 1

// A null pointer, invalid UTF-8, a value that is none of its type's constants, or an impossible `size`.
#define GM_ERROR_ARGUMENT -1

// An option was set that this version of the library does not have.
#define GM_ERROR_UNSUPPORTED -2

// The call came at the wrong time, such as while another was using its handle.
#define GM_ERROR_STATE -3

// The model cannot serve this text or these options. It is unharmed.
#define GM_ERROR_REQUEST -4

// A file could not be read.
#define GM_ERROR_IO -5

// A file is damaged, or is not the model that it should be.
#define GM_ERROR_MODEL -6

// A download failed.
#define GM_ERROR_DOWNLOAD -7

// There is no such device, or it failed.
#define GM_ERROR_DEVICE -8

// Weights or working memory do not fit on the device.
#define GM_ERROR_MEMORY -9

// The work's `gm_cancel` was requested.
#define GM_ERROR_CANCELLED -10

// A bug in the library. A `gm_speech`, `gm_chat` or `gm_call` that it happened in can only be freed.
#define GM_ERROR_PANIC -11

// Any other failure.
#define GM_ERROR_OTHER -12

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Starts a call: reserves all its memory and computes its prompts. `options` may be null. Free it with `gm_call_free`.
gm_status gm_call_new(const struct gm_moshi *moshi, const struct gm_call_options *options, struct gm_call **out);

// Takes any number of the user's next mono samples, and fills `out` with what the model says during the frames that
// they complete. It speaks only while it listens, so push silence to hear the rest of an answer. A wrong argument, or a
// sample that is not finite, changes nothing; any other failure ends the call.
gm_status gm_call_push(struct gm_call *call, const float *samples, size_t count, struct gm_call_reply *out);

// Frees the call.
gm_status gm_call_free(struct gm_call *call);

// Makes a flag, to be freed with `gm_cancel_free`.
gm_status gm_cancel_new(struct gm_cancel **out);

// Raises the flag and returns at once. Work that is running or comes later gives `GM_ERROR_CANCELLED`. With a
// `cancel` that is not null, this may be called from a signal handler.
gm_status gm_cancel_request(const struct gm_cancel *cancel);

// Frees the handle. This cancels nothing, and work that names it goes on.
gm_status gm_cancel_free(struct gm_cancel *cancel);

// Starts a conversation, and sets its memory aside. `options` may be null. Free it with `gm_chat_free`.
gm_status gm_chat_new(const struct gm_llm *llm, const struct gm_chat_options *options, struct gm_chat **out);

// Ends any reply, adds the user's message and begins the reply to it, which is computed as it is pulled. `options` may
// be null, and hold for this reply alone. A conversation that has outgrown its context gives `GM_ERROR_REQUEST`.
gm_status gm_chat_send(struct gm_chat *chat, const char *text, const struct gm_reply_options *options);

// As `gm_chat_send`, for the results of the last reply's tool calls: `count` strings, one for each call, in order.
gm_status gm_chat_send_results(struct gm_chat *chat,
                               const char *const *results,
                               size_t count,
                               const struct gm_reply_options *options);

// Computes the reply's next token, or gives `GM_END`. Its strings last until the next call on the chat. After the end
// or a failure, this gives that status again.
gm_status gm_chat_next(struct gm_chat *chat, struct gm_token *out);

// Computes whatever is left of the reply, and gives all of it. Its strings last until the next call on the chat. A
// cancelled reply is no failure here: it comes as far as it got, with `GM_FINISH_CANCELLED`.
gm_status gm_chat_finish(struct gm_chat *chat, struct gm_reply *out);

// Fills `out` with one of the reply's tool calls, as far as it has been pulled. Its strings last until the next call on
// the chat other than this one.
gm_status gm_chat_tool_call(struct gm_chat *chat, size_t index, struct gm_tool_call *out);

// Ends any reply, and adds an assistant's call with its result, as when a saved conversation is restored.
gm_status gm_chat_add_tool_call(struct gm_chat *chat, const char *name, const char *arguments, const char *result);

// Ends any reply, and adds a message without answering it, as when a saved conversation is restored.
gm_status gm_chat_add(struct gm_chat *chat, gm_role role, const char *text);

// Ends any reply, and forgets all but the system messages.
gm_status gm_chat_clear(struct gm_chat *chat);

// Frees the conversation, even in the middle of a reply.
gm_status gm_chat_free(struct gm_chat *chat);

// Counts the devices that this build can use on this machine.
gm_status gm_device_count(size_t *out);

// Gives one of the counted devices, which come best first. Free it with `gm_device_free`.
gm_status gm_device_at(size_t index, struct gm_device **out);

// Finds a device by its name ("CUDA1") or kind ("cpu"), "auto" for the best, or "rpc:HOST:PORT" in a build with `rpc`.
// A list with commas is a group, which a model is spread over. Free it with `gm_device_free`.
gm_status gm_device_open(const char *name, struct gm_device **out);

// Fills `out` with facts about `device`.
gm_status gm_device_describe(const struct gm_device *device, struct gm_device_info *out);

// Frees the handle. Models on the device go on working.
gm_status gm_device_free(struct gm_device *device);

// Loads the embedding model that `name` holds: a GGUF, a sentence-transformers folder, or an id on the Hugging Face Hub.
// `options` may be null. Free it with `gm_embedder_free`.
gm_status gm_embedder_load(const char *name,
                           const struct gm_load_options *options,
                           struct gm_embedder **out);

// Fills `out` with facts about `embedder`.
gm_status gm_embedder_describe(const struct gm_embedder *embedder, struct gm_embedder_info *out);

// Writes a vector for each of `count` texts, one after another, to `vectors`, which has room for `capacity` floats.
// `options` may be null. A text that is too long for the model gives `GM_ERROR_REQUEST`, and is never cut.
gm_status gm_embed(const struct gm_embedder *embedder,
                   const char *const *inputs,
                   size_t count,
                   const struct gm_embed_options *options,
                   float *vectors,
                   size_t capacity);

// Frees the model.
gm_status gm_embedder_free(struct gm_embedder *embedder);

// Loads the language model that `name` holds: a GGUF, a safetensors folder, or an id on the Hugging Face Hub.
// `options` may be null. Free it with `gm_llm_free`.
gm_status gm_llm_load(const char *name, const struct gm_load_options *options, struct gm_llm **out);

// Fills `out` with facts about `llm`.
gm_status gm_llm_describe(const struct gm_llm *llm, struct gm_llm_info *out);

// Frees the handle. The weights stay until its last `gm_chat` is freed too.
gm_status gm_llm_free(struct gm_llm *llm);

// Sends messages from `GM_LOG_ERROR` to `level` to `callback`, for the whole process. Null, as at the start, logs
// nothing. Once this returns, the previous callback is not running and will not run again.
gm_status gm_log_set(gm_log_level level, gm_log_callback callback, void *data);

// Loads the Moshi or PersonaPlex that `name` holds: a safetensors file, a GGUF, their folder, or an id on the Hugging
// Face Hub. `options` and `more` may be null. Free it with `gm_moshi_free`.
gm_status gm_moshi_load(const char *name,
                        const struct gm_load_options *options,
                        const struct gm_moshi_options *more,
                        struct gm_moshi **out);

// Fills `out` with facts about `moshi`.
gm_status gm_moshi_describe(const struct gm_moshi *moshi, struct gm_moshi_info *out);

// Frees the handle. The weights stay until its last `gm_call` is freed too.
gm_status gm_moshi_free(struct gm_moshi *moshi);

// Loads the reranker that `name` holds: a GGUF, a safetensors folder, or an id on the Hugging Face Hub. `options` may
// be null. Free it with `gm_reranker_free`.
gm_status gm_reranker_load(const char *name, const struct gm_load_options *options, struct gm_reranker **out);

// Fills `out` with facts about `reranker`.
gm_status gm_reranker_describe(const struct gm_reranker *reranker, struct gm_reranker_info *out);

// Writes to `scores`, which has room for `count` floats, the model's logit for each of `count` documents. A higher one
// answers `query` better. `options` may be null. A pair that is too long for the model gives `GM_ERROR_REQUEST`, and is
// never cut.
gm_status gm_rerank(const struct gm_reranker *reranker,
                    const char *query,
                    const char *const *documents,
                    size_t count,
                    const struct gm_rerank_options *options,
                    float *scores);

// Frees the model.
gm_status gm_reranker_free(struct gm_reranker *reranker);

// Checks the request and starts to speak `text`, which may have Markdown. The audio is computed as it is pulled. `options` may be null. Free it
// with `gm_speech_free`.
gm_status gm_speech_new(const struct gm_tts *tts,
                        const char *text,
                        const struct gm_speech_options *options,
                        struct gm_speech **out);

// As `gm_speech_new`, for the `length` bytes of an EPUB, or of a text file as people save it: plain, Markdown, HTML,
// SRT or VTT, in UTF-8, UTF-16 or Windows-1252.
gm_status gm_speech_new_document(const struct gm_tts *tts,
                                 const void *bytes,
                                 size_t length,
                                 const struct gm_speech_options *options,
                                 struct gm_speech **out);

// Computes the next chunk of samples, in [-1, 1], or gives `GM_END`. They belong to the speech, and last until it is
// pulled again or freed. After the end or a failure, every pull gives that status again.
gm_status gm_speech_next(struct gm_speech *speech, const float **samples, size_t *count);

// As `gm_speech_next`, but gives all that is left as one chunk.
gm_status gm_speech_rest(struct gm_speech *speech, const float **samples, size_t *count);

// Fills `out` with one of the chapters, sentences and words of the latest pull, or gives `GM_END` if there are not
// that many. They are in order. The pull that gave `GM_END` may have some too.
gm_status gm_speech_mark(struct gm_speech *speech, size_t index, struct gm_mark *out);

// Gives the text that the latest pull adds to a file of subtitles, which is empty unless the options ask for them. It
// lasts until the speech is pulled again or freed.
gm_status gm_speech_subtitles(struct gm_speech *speech, const char **out);

// Gives a warning for the user, such as text that could not be spoken, or `GM_END` if there are not that many so far.
// The string lasts until the speech is freed.
gm_status gm_speech_warning(struct gm_speech *speech, size_t index, const char **out);

// Frees the speech, finished or not.
gm_status gm_speech_free(struct gm_speech *speech);

// Why the latest failed call on this thread failed, or "" if none has. It is never null, and lasts until the next
// failure on this thread or the thread's end.
const char *gm_last_error(void);

// Loads the Whisper that `name` holds: a safetensors folder, one of whisper.cpp's files, or an id on the Hugging Face Hub.
// `options` may be null. Free it with `gm_stt_free`.
gm_status gm_stt_load(const char *name,
                      const struct gm_load_options *options,
                      struct gm_stt **out);

// Frees the model.
gm_status gm_stt_free(struct gm_stt *stt);

// Transcribes `count` mono samples, which lie in [-1, 1]. `options` may be null. Free the result with
// `gm_transcript_free`.
gm_status gm_transcribe(const struct gm_stt *stt,
                        const float *samples,
                        size_t count,
                        uint32_t sample_rate,
                        const struct gm_transcribe_options *options,
                        struct gm_transcript **out);

// Fills `out` with the whole of `transcript`.
gm_status gm_transcript_describe(const struct gm_transcript *transcript, struct gm_transcript_info *out);

// Fills `out` with one of the transcript's segments, as a `GM_MARK_SENTENCE`, or one of the words that follow each, or
// gives `GM_END` if there are not that many. Its strings last as long as the transcript.
gm_status gm_transcript_mark(const struct gm_transcript *transcript, size_t index, struct gm_mark *out);

// Frees the transcript.
gm_status gm_transcript_free(struct gm_transcript *transcript);

// The Hub id of a small English voice, for `gm_tts_load`. The string is static.
const char *gm_default_voice(void);

// Loads the speech model that `name` holds: a file, a folder, an id on the Hugging Face Hub, "dia", "kokoro", or a voice
// such as "en_US-john-medium" or "bf_emma", which is then the default. `options` may be null. Free it with `gm_tts_free`.
gm_status gm_tts_load(const char *name,
                      const struct gm_load_options *options,
                      struct gm_tts **out);

// Writes the model that `gm_tts_load` would load to one GGUF, which speaks alike with no options and starts sooner.
// `target` appears only once it is whole. Warnings go to the log.
gm_status gm_tts_convert(const char *name, const char *target, const struct gm_load_options *options);

// Fills `out` with facts about `tts`.
gm_status gm_tts_describe(const struct gm_tts *tts, struct gm_tts_info *out);

// Frees the handle. The weights stay until its last `gm_speech` is freed too.
gm_status gm_tts_free(struct gm_tts *tts);

// The version of the library that is linked, as `GM_VERSION` is that of the header. The string is static.
const char *gm_version(void);

// Finds the voice that `name` means to `tts`: a file, a saved voice, one of the model's own, for Piper another of its
// voices, or a mix such as "af_heart:2+af_bella". It may read files and download, so do not pass names from strangers. Free it with
// `gm_voice_free`.
gm_status gm_voice_find(const struct gm_tts *tts,
                        const char *name,
                        struct gm_voice **out);

// Clones the voice that says `transcript` in `count` mono samples, which lie in [-1, 1]. `cancel` may be null. Free it
// with `gm_voice_free`.
gm_status gm_voice_clone(const struct gm_tts *tts,
                         const float *samples,
                         size_t count,
                         uint32_t sample_rate,
                         const char *transcript,
                         const struct gm_cancel *cancel,
                         struct gm_voice **out);

// Keeps `voice` in the user's folder of voices if `name` has only letters, digits, `_` and `-`, and otherwise in the
// file that it names. It replaces no file but another voice.
gm_status gm_voice_save(const struct gm_voice *voice, const char *name);

// Gives the name of one of the model's own or saved voices, or `GM_END` if there are not that many. The list is made
// in the first call, and its strings last until `tts` is freed.
gm_status gm_tts_voice_name(const struct gm_tts *tts, size_t index, const char **out);

// As `gm_tts_voice_name`, for the voice's accent and sex, such as "British English, female". It says so if text in
// the voice's language cannot be read, and is empty if nothing is known.
gm_status gm_tts_voice_description(const struct gm_tts *tts, size_t index, const char **out);

// Frees the voice. Speeches that were started with it go on.
gm_status gm_voice_free(struct gm_voice *voice);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GGML_MODELS_H */
