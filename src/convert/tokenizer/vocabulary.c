#include "convert/tokenizer/vocabulary.h"

#include "base/text.h"
#include "convert/tokenizer/sentencepiece.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The values of tokenizer.ggml.token_type. */
enum { TOKEN_NORMAL = 1, TOKEN_CONTROL = 3, TOKEN_USER_DEFINED = 4, TOKEN_UNUSED = 5, TOKEN_BYTE = 6 };
/* The scores that llama.cpp's converter gives where SentencePiece has none, and one below that of any merge. */
enum { SCORE_OF_ADDED = -1000, SCORE_OF_PADDING = -10000, SCORE_OF_UNMERGED = -(1 << 30) };
enum { MAX_SENTENCEPIECE_BYTES = 64 << 20 };

static const char SPACE_MARK[] = "▁";

/* llama.cpp merges by a list of pairs in the first and the last, and by each token's score in the other. */
typedef enum { BYTE_LEVEL, SENTENCEPIECE, GEMMA4 } tokenizer_kind;

typedef struct {
    pool memory;
    checkpoint *source;
    tokenizer_kind kind;
    pre_tokenizer steps;
    int64_t size;
    const char **texts;
    int32_t *types;
    float *scores;
    json_t *ids;
} vocabulary;

/* A later mention of an id replaces an earlier one. */
static bool set_token(vocabulary *tokens, double id, const char *content, int32_t type) {
    snug_context *context = tokens->memory.context;
    if (!content || !*content || !(id >= 0) || id != floor(id))
        return fail(context, "the tokenizer has a token without a text or an id");
    /* Gemma 3's models without vision list a token for images, but have no embedding for it. */
    if (id >= (double)tokens->size && type != TOKEN_NORMAL && tokens->kind != BYTE_LEVEL)
        return true;
    if (id >= (double)tokens->size)
        return fail(context, "the token '%.80s' has the id %.0f, but the model has only %" PRId64 " embeddings",
                    content, id, tokens->size);
    int64_t index = (int64_t)id;
    if (type == TOKEN_NORMAL && tokens->texts[index])
        return fail(context, "the tokenizer gives the id %" PRId64 " to two tokens", index);
    tokens->texts[index] = content;
    tokens->types[index] = type;
    tokens->scores[index] = SCORE_OF_ADDED;
    return true;
}

static double id_of(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) : -1;
}

static bool is_wrapped(const char *content, const char *start, const char *end) {
    size_t length = strlen(content);
    return length >= strlen(start) + strlen(end) && strncmp(content, start, strlen(start)) == 0 &&
           strcmp(content + length - strlen(end), end) == 0;
}

/* Qwen and Gemma leave markers such as <|fim_prefix|> unflagged, and llama.cpp expects them to be control tokens. */
static bool looks_special(const char *content) {
    static const char *const WRAPS[][2] = {{"<|", "|>"},   {"<｜", "｜>"},  {"<unused", ">"}, {"<pad>", ""},
                                           {"<mask>", ""}, {"<2mass>", ""}, {"[@BOS@]", ""}};
    bool looks = false;
    for (size_t i = 0; i < COUNT_OF(WRAPS); i++)
        looks =
            looks || (*WRAPS[i][1] ? is_wrapped(content, WRAPS[i][0], WRAPS[i][1]) : strcmp(content, WRAPS[i][0]) == 0);
    return looks;
}

/* llama-server finds Gemma 4's thoughts and calls by these, and sees no control token in a reply. */
static bool must_be_visible(const vocabulary *tokens, const char *content) {
    static const char *const MARKERS[] = {"<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
                                          "<|tool_response>", "<tool_response|>", "<|\"|>"};
    bool visible = false;
    for (size_t i = 0; tokens->kind == GEMMA4 && i < COUNT_OF(MARKERS); i++)
        visible = visible || strcmp(content, MARKERS[i]) == 0;
    return visible;
}

/* llama.cpp looks for user-defined tokens before it marks the spaces. */
static bool set_user_token(vocabulary *tokens, double id, const char *content) {
    if (tokens->kind != SENTENCEPIECE || !strstr(content, SPACE_MARK))
        return set_token(tokens, id, content, TOKEN_USER_DEFINED);
    char *spaced = pool_alloc(&tokens->memory, strlen(content) + 1, 1);
    for (char *out = spaced; out && *content;) {
        bool is_mark = strncmp(content, SPACE_MARK, strlen(SPACE_MARK)) == 0;
        *out++ = *(is_mark ? " " : content);
        content += is_mark ? strlen(SPACE_MARK) : 1;
    }
    return spaced && set_token(tokens, id, spaced, TOKEN_USER_DEFINED);
}

static bool set_added_token(vocabulary *tokens, double id, const char *content, const json_t *token) {
    static const char *const options[] = {"lstrip", "rstrip", "single_word"};
    for (size_t i = 0; content && i < COUNT_OF(options); i++)
        if (json_is_true(json_object_get(token, options[i])))
            return fail_foreign(tokens->source, "the token '%.80s' has the option %s, which llama.cpp lacks", content,
                                options[i]);
    bool control = !content || ((json_is_true(json_object_get(token, "special")) || looks_special(content)) &&
                                !must_be_visible(tokens, content));
    return control ? set_token(tokens, id, content, TOKEN_CONTROL) : set_user_token(tokens, id, content);
}

static bool gather_added_tokens(vocabulary *tokens) {
    json_t *const *files = tokens->source->json;
    const json_t *added = json_object_get(files[CHECKPOINT_TOKENIZER], "added_tokens"), *value;
    const char *key;
    bool ok = true;
    json_object_foreach(added ? NULL : files[CHECKPOINT_ADDED_TOKENS], key, value) {
        ok = ok && set_added_token(tokens, id_of(value), key, NULL);
    }
    for (size_t i = 0; ok && i < json_array_size(added); i++) {
        value = json_array_get(added, i);
        ok = set_added_token(tokens, id_of(json_object_get(value, "id")),
                             json_string_value(json_object_get(value, "content")), value);
    }
    json_object_foreach(json_object_get(files[CHECKPOINT_TOKENIZER_CONFIG], "added_tokens_decoder"), key, value) {
        char *end = NULL;
        double id = (double)strtoll(key, &end, 10);
        ok = ok && set_added_token(tokens, *key && !*end ? id : -1,
                                   json_string_value(json_object_get(value, "content")), value);
    }
    return ok;
}

static bool gather_from_json(vocabulary *tokens, json_t *learned) {
    const char *key;
    const json_t *value;
    bool ok = json_object_size(learned) || fail(tokens->memory.context, "tokenizer.json has no vocab");
    json_object_foreach(learned, key, value) {
        ok = ok && set_token(tokens, id_of(value), key, TOKEN_NORMAL);
        if (ok && tokens->kind != BYTE_LEVEL && is_wrapped(key, "<0x", ">") && strlen(key) == strlen("<0x00>") &&
            strspn(key + 3, "0123456789ABCDEF") == 2)
            tokens->types[(int64_t)id_of(value)] = TOKEN_BYTE;
    }
    return ok;
}

static bool gather_from_pieces(vocabulary *tokens, const char *path) {
    snug_context *context = tokens->memory.context;
    mapped_file file = {0};
    sentencepiece_model model = {0};
    bool ok = file_map(context, path, &file) &&
              (((file.size <= MAX_SENTENCEPIECE_BYTES ||
                 fail(context, "past the limit of %d MiB", MAX_SENTENCEPIECE_BYTES >> 20)) &&
                sentencepiece_parse(&tokens->memory, file.bytes, file.size, &model)) ||
               fail_within(context, "%s", path));
    file_unmap(&file);
    if (ok && (!model.is_bpe || !model.falls_back_to_bytes || model.normalizes))
        return fail_foreign(tokens->source,
                            "snug converts only a SentencePiece model that is BPE, falls back to bytes and "
                            "does not normalize");
    if (!tokens->source->json[CHECKPOINT_TOKENIZER])
        tokens->steps.adds_space = model.adds_space;
    for (int64_t id = 0; ok && id < (int64_t)model.count; id++) {
        sentencepiece_piece piece = model.pieces[id];
        /* Runs of spaces are left to merging where llama.cpp would put one more after each. */
        if (piece.type == TOKEN_USER_DEFINED && tokens->steps.adds_space && strstr(piece.text, SPACE_MARK))
            piece.type = TOKEN_NORMAL;
        ok = piece.type == TOKEN_USER_DEFINED ? set_added_token(tokens, (double)id, piece.text, NULL)
                                              : set_token(tokens, (double)id, piece.text, piece.type);
        if (id < tokens->size)
            tokens->scores[id] = piece.score;
    }
    return ok;
}

/* llama.cpp aborts on a text that two ids share. */
static bool pad_and_index(vocabulary *tokens) {
    snug_context *context = tokens->memory.context;
    for (int64_t id = 0; id < tokens->size; id++) {
        if (!tokens->texts[id]) {
            tokens->types[id] = TOKEN_UNUSED;
            tokens->scores[id] = SCORE_OF_PADDING;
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

/* A merge is "a b" or, since tokenizers 0.20, ["a", "b"]. `pair` gets the first form. */
static bool read_merge(snug_context *context, const json_t *merges, size_t index, text *pair) {
    const json_t *merge = json_array_get(merges, index);
    const char *left = json_string_value(json_array_get(merge, 0)),
               *right = json_string_value(json_array_get(merge, 1));
    pair->length = 0;
    if (left && right)
        text_printf(pair, "%s %s", left, right);
    else
        text_printf(pair, "%s", json_is_string(merge) ? json_string_value(merge) : "?");
    if (pair->failed)
        return fail_out_of_memory(context);
    const char *space = strchr(pair->bytes, ' ');
    return (space && space != pair->bytes && space[1] && !strchr(space + 1, ' ')) ||
           fail(context, "merge %zu of tokenizer.json is not a pair of tokens without spaces", index + 1);
}

/* Straight into the form that the file holds, since Gemma has half a million. */
static bool list_merges(const json_t *merges, model_writer *writer, model_entry *entry) {
    snug_context *context = writer->memory.context;
    text pair = {0}, list = {0};
    bool ok = true;
    for (size_t i = 0; i < json_array_size(merges) && (ok = read_merge(context, merges, i, &pair)); i++) {
        text_add(&list, &(uint64_t){pair.length}, sizeof(uint64_t));
        text_add(&list, pair.bytes, pair.length);
    }
    *entry = (model_entry){"tokenizer.ggml.merges", true, GGUF_TYPE_STRING, json_array_size(merges), NULL, list.length};
    ok = ok && (!list.failed || fail_out_of_memory(context)) &&
         (entry->elements = pool_copy(&writer->memory, list.bytes, list.length));
    text_free(&pair);
    text_free(&list);
    return ok;
}

/* transformers 5 saves no tokenizer.model. The order of the merges is that of its scores. */
static bool score_by_merges(vocabulary *tokens, const json_t *merges, const json_t *learned) {
    text pair = {0};
    bool ok = true;
    for (int64_t id = 0; id < tokens->size; id++)
        tokens->scores[id] = SCORE_OF_UNMERGED;
    for (int64_t i = (int64_t)json_array_size(merges) - 1;
         i >= 0 && (ok = read_merge(tokens->memory.context, merges, i, &pair)); i--) {
        char *space = strchr(pair.bytes, ' ');
        memmove(space, space + 1, strlen(space));
        const json_t *id = json_object_get(learned, pair.bytes);
        if (id)
            tokens->scores[(int64_t)id_of(id)] = -(float)i;
    }
    text_free(&pair);
    return ok;
}

static bool choose_kind(vocabulary *tokens, const model_family *family) {
    checkpoint *source = tokens->source;
    bool has_json = source->json[CHECKPOINT_TOKENIZER], wants_merges = family->traits & HAS_GEMMA4_TOKENIZER;
    if (!has_json && (wants_merges || !source->paths[CHECKPOINT_SENTENCEPIECE]))
        return fail_foreign(source, "there is no tokenizer.json%s", wants_merges ? "" : " or tokenizer.model");
    if (has_json && !pre_tokenizer_find(source, &tokens->steps))
        return false;
    tokens->kind = tokens->steps.name ? BYTE_LEVEL : wants_merges && !tokens->steps.adds_space ? GEMMA4 : SENTENCEPIECE;
    return true;
}

static bool gather(vocabulary *tokens, const json_t *merges) {
    const checkpoint *source = tokens->source;
    json_t *learned = json_object_get(json_object_get(source->json[CHECKPOINT_TOKENIZER], "model"), "vocab");
    const char *pieces = tokens->kind == SENTENCEPIECE ? source->paths[CHECKPOINT_SENTENCEPIECE] : NULL;
    bool ok = pieces ? gather_from_pieces(tokens, pieces)
                     : gather_from_json(tokens, learned) &&
                           (json_array_size(merges) || fail(tokens->memory.context, "tokenizer.json has no merges")) &&
                           (tokens->kind != SENTENCEPIECE || score_by_merges(tokens, merges, learned));
    return ok && gather_added_tokens(tokens);
}

static void set_tokens(const vocabulary *tokens, model_writer *writer) {
    static const char *const MODELS[] = {[BYTE_LEVEL] = "gpt2", [SENTENCEPIECE] = "llama", [GEMMA4] = "gemma4"};
    int64_t size = tokens->size;
    model_set_string(writer, "tokenizer.ggml.model", MODELS[tokens->kind]);
    if (tokens->kind != GEMMA4)
        model_set_string(writer, "tokenizer.ggml.pre", tokens->steps.name ? tokens->steps.name : "default");
    model_set_strings(writer, "tokenizer.ggml.tokens", (snug_strings){tokens->texts, size});
    model_set_array(writer, "tokenizer.ggml.token_type", GGUF_TYPE_INT32, tokens->types, size, sizeof *tokens->types);
    if (tokens->kind == BYTE_LEVEL)
        return;
    const json_t *wish = json_object_get(tokens->source->json[CHECKPOINT_TOKENIZER_CONFIG], "add_prefix_space");
    model_set_array(writer, "tokenizer.ggml.scores", GGUF_TYPE_FLOAT32, tokens->scores, size, sizeof *tokens->scores);
    model_set_bool(writer, "tokenizer.ggml.add_space_prefix", tokens->steps.adds_space && !json_is_false(wish));
}

/* The tokens that generation must never choose. */
static void set_suppressed(vocabulary *tokens, model_writer *writer) {
    const json_t *listed = json_object_get(tokens->source->json[CHECKPOINT_GENERATION_CONFIG], "suppress_tokens");
    int32_t *ids = POOL_ARRAY(&writer->memory, int32_t, json_array_size(listed));
    size_t count = 0;
    for (size_t i = 0; ids && i < json_array_size(listed); i++) {
        double id = id_of(json_array_get(listed, i));
        if (id >= 0 && id < (double)tokens->size)
            ids[count++] = (int32_t)id;
    }
    if (count)
        model_set_array(writer, "tokenizer.ggml.suppress_tokens", GGUF_TYPE_INT32, ids, count, sizeof *ids);
}

bool vocabulary_convert(checkpoint *source, const architecture *model, model_writer *writer) {
    json_t *merges = json_object_get(json_object_get(source->json[CHECKPOINT_TOKENIZER], "model"), "merges");
    int64_t size = model->sizes[N_VOCABULARY];
    vocabulary tokens = {
        .memory = {.context = source->memory.context}, .source = source, .size = size, .ids = json_object()};
    tokens.texts = POOL_ARRAY(&tokens.memory, const char *, size);
    tokens.types = POOL_ARRAY(&tokens.memory, int32_t, size);
    tokens.scores = POOL_ARRAY(&tokens.memory, float, size);
    model_entry merge_list = {0};
    bool ok = !tokens.memory.failed && choose_kind(&tokens, model->family) && gather(&tokens, merges) &&
              (tokens.kind == SENTENCEPIECE || list_merges(merges, writer, &merge_list));
    /* Parsed, Gemma's take 150 MB. */
    json_array_clear(merges);
    ok = ok && pad_and_index(&tokens);
    if (ok) {
        set_tokens(&tokens, writer);
        set_suppressed(&tokens, writer);
    }
    if (ok && merge_list.key)
        model_set_entry(writer, &merge_list);
    ok = ok && special_tokens_convert(source, tokens.ids, tokens.kind != BYTE_LEVEL, writer) &&
         chat_templates_convert(source, writer);
    /* The model fails without it, though some of its tokenizers leave it to the chat template. */
    if (tokens.kind == GEMMA4)
        model_set_bool(writer, "tokenizer.ggml.add_bos_token", true);
    json_decref(tokens.ids);
    pool_free(&tokens.memory);
    return ok;
}
