#include "convert/vocabulary.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The values of tokenizer.ggml.token_type. */
enum { TOKEN_NORMAL = 1, TOKEN_CONTROL = 3, TOKEN_USER_DEFINED = 4, TOKEN_UNUSED = 5 };

typedef struct {
    pool memory;
    int64_t size;
    const char **texts;
    int32_t *types;
    json_t *ids;
} vocabulary;

/* A later mention of an id replaces an earlier one. */
static bool set_token(vocabulary *tokens, double id, const char *text, int32_t type) {
    snug_context *context = tokens->memory.context;
    if (!text || !*text || !(id >= 0) || id != floor(id))
        return fail(context, "the tokenizer has a token without a text or an id");
    if (id >= (double)tokens->size)
        return fail(context, "the token '%.80s' has the id %.0f, but the model has only %" PRId64 " embeddings", text,
                    id, tokens->size);
    int64_t index = (int64_t)id;
    if (type == TOKEN_NORMAL && tokens->texts[index])
        return fail(context, "the tokenizer gives the id %" PRId64 " to two tokens", index);
    tokens->texts[index] = text;
    tokens->types[index] = type;
    return true;
}

static double id_of(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) : -1;
}

static bool is_wrapped(const char *text, const char *start, const char *end) {
    size_t length = strlen(text);
    return length >= strlen(start) + strlen(end) && strncmp(text, start, strlen(start)) == 0 &&
           strcmp(text + length - strlen(end), end) == 0;
}

static bool set_added_token(vocabulary *tokens, double id, const json_t *token) {
    static const char *const options[] = {"lstrip", "rstrip", "single_word"};
    const char *text = json_string_value(json_object_get(token, "content"));
    for (size_t i = 0; text && i < COUNT_OF(options); i++)
        if (json_is_true(json_object_get(token, options[i])))
            return fail(tokens->memory.context, "the token '%.80s' has the option %s, which llama.cpp lacks" USE_A_GGUF,
                        text, options[i]);
    /* Qwen leaves markers such as <|fim_prefix|> unflagged, and llama.cpp expects them to be control tokens. */
    bool control = json_is_true(json_object_get(token, "special")) ||
                   (text && (is_wrapped(text, "<|", "|>") || is_wrapped(text, "<｜", "｜>")));
    return set_token(tokens, id, text, control ? TOKEN_CONTROL : TOKEN_USER_DEFINED);
}

static bool gather_tokens(vocabulary *tokens, const checkpoint *source) {
    const json_t *tokenizer = source->json[CHECKPOINT_TOKENIZER], *added = json_object_get(tokenizer, "added_tokens");
    json_t *learned = json_object_get(json_object_get(tokenizer, "model"), "vocab");
    json_t *configured = json_object_get(source->json[CHECKPOINT_TOKENIZER_CONFIG], "added_tokens_decoder");
    const char *key;
    const json_t *value;
    bool ok = json_object_size(learned) || fail(tokens->memory.context, "tokenizer.json has no vocab");
    json_object_foreach(learned, key, value) {
        ok = ok && set_token(tokens, id_of(value), key, TOKEN_NORMAL);
    }
    for (size_t i = 0; ok && i < json_array_size(added); i++) {
        value = json_array_get(added, i);
        ok = set_added_token(tokens, id_of(json_object_get(value, "id")), value);
    }
    json_object_foreach(configured, key, value) {
        char *end = NULL;
        double id = (double)strtoll(key, &end, 10);
        ok = ok && set_added_token(tokens, *key && !*end ? id : -1, value);
    }
    return ok;
}

/* llama.cpp aborts on a text that two ids share. */
static bool pad_and_index(vocabulary *tokens) {
    snug_context *context = tokens->memory.context;
    for (int64_t id = 0; id < tokens->size; id++) {
        if (!tokens->texts[id]) {
            tokens->types[id] = TOKEN_UNUSED;
            if (!(tokens->texts[id] = pool_format(&tokens->memory, "[PAD%" PRId64 "]", id)))
                return false;
        }
        if (json_object_get(tokens->ids, tokens->texts[id]))
            return fail(context, "the tokenizer gives the token '%.80s' two ids", tokens->texts[id]);
        if (json_object_set_new(tokens->ids, tokens->texts[id], json_integer(id)) != 0)
            return fail_out_of_memory(context);
    }
    return true;
}

/* A merge is "a b" or, since tokenizers 0.20, ["a", "b"]. */
static bool convert_merges(pool *memory, const json_t *merges, model_writer *writer) {
    const char **items = POOL_ARRAY(memory, const char *, json_array_size(merges));
    if (!items)
        return false;
    if (!json_array_size(merges))
        return fail(memory->context, "tokenizer.json has no merges");
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const json_t *merge = json_array_get(merges, i);
        const char *left = json_string_value(json_array_get(merge, 0));
        const char *right = json_string_value(json_array_get(merge, 1));
        items[i] = left && right ? pool_format(memory, "%s %s", left, right) : json_string_value(merge);
        const char *space = items[i] ? strchr(items[i], ' ') : NULL;
        if (!space || space == items[i] || !space[1] || strchr(space + 1, ' '))
            return fail(memory->context, "merge %zu of tokenizer.json is not a pair of byte-level tokens", i + 1);
    }
    model_set_strings(writer, "tokenizer.ggml.merges", (snug_strings){items, json_array_size(merges)});
    return true;
}

bool vocabulary_convert(const checkpoint *source, int64_t size, model_writer *writer) {
    snug_context *context = writer->memory.context;
    const json_t *tokenizer = source->json[CHECKPOINT_TOKENIZER];
    if (!tokenizer)
        return fail(context, "there is no tokenizer.json, and snug reads neither SentencePiece's tokenizer.model nor a "
                             "bare vocab.json" USE_A_GGUF);
    const char *pre_tokenizer = pre_tokenizer_name(context, tokenizer);
    if (!pre_tokenizer)
        return false;
    vocabulary tokens = {.memory = {.context = context}, .size = size, .ids = json_object()};
    tokens.texts = POOL_ARRAY(&tokens.memory, const char *, size);
    tokens.types = POOL_ARRAY(&tokens.memory, int32_t, size);
    bool ok = tokens.texts && tokens.types && gather_tokens(&tokens, source) && pad_and_index(&tokens);
    if (ok) {
        model_set_string(writer, "tokenizer.ggml.model", "gpt2");
        model_set_string(writer, "tokenizer.ggml.pre", pre_tokenizer);
        model_set_strings(writer, "tokenizer.ggml.tokens", (snug_strings){tokens.texts, size});
        model_set_array(writer, "tokenizer.ggml.token_type", GGUF_TYPE_INT32, tokens.types, size, sizeof *tokens.types);
    }
    ok = ok && convert_merges(&tokens.memory, json_object_get(json_object_get(tokenizer, "model"), "merges"), writer) &&
         special_tokens_convert(source, tokens.ids, writer) && chat_templates_convert(source, writer);
    json_decref(tokens.ids);
    pool_free(&tokens.memory);
    return ok;
}
