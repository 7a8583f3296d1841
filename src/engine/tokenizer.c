#include "engine/tokenizer.h"

#include "engine/backend.h"
#include "format/model_writer.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* libllama splits words with a recursive regex, which overflows the stack on a very long word or run of spaces. It also
 * cannot be interrupted, so a long text goes to it in parts. */
enum { LONGEST_RUN = 4096, PART_BYTES = 1 << 20 };

struct tokenizer {
    snug_context *context;
    struct llama_model *model;
    const struct llama_vocab *vocabulary;
    token_list controls;
    bool starts_control[256];
};

static int32_t *token_list_reserve(snug_context *context, token_list *list, int64_t more) {
    if (!list->ids || more > list->capacity - list->count) {
        int64_t capacity = 2 * list->count + more + 1;
        int32_t *grown = realloc(list->ids, capacity * sizeof *grown);
        if (!grown)
            return fail_null_as(context, ERROR_OUT_OF_MEMORY, "out of memory for %lld tokens", (long long)capacity);
        list->ids = grown;
        list->capacity = capacity;
    }
    return list->ids + list->count;
}

bool token_list_add(snug_context *context, token_list *list, const int32_t *ids, int64_t count) {
    int32_t *end = token_list_reserve(context, list, count);
    if (end && count) {
        memcpy(end, ids, count * sizeof *ids);
        list->count += count;
    }
    return end != NULL;
}

void token_list_free(token_list *list) {
    free(list->ids);
    *list = (token_list){0};
}

static const model_entry *find_spellings(snug_context *context, const model_file *model) {
    const model_entry *entry = model_find_entry(model, "tokenizer.ggml.tokens");
    if (!entry || !entry->is_array || entry->type != GGUF_TYPE_STRING || !entry->count)
        return fail_null(context, "%s has no tokenizer, so it cannot read text", model->paths[0]);
    return entry;
}

/* From a copy of the keys alone: libllama refuses a file whose tensors are missing or of another fork's types. */
static struct llama_model *load_vocabulary(snug_context *context, const model_file *model) {
    model_writer keys = {.memory = {.context = context}};
    output_file file;
    struct llama_model_params parameters = engine_cpu_model_parameters();
    parameters.vocab_only = true;
    model_copy_keys(&keys, model);
    bool written = output_open_scratch(context, NULL, &file) && model_write_header(&keys, &file);
    struct llama_model *loaded = written ? engine_load_model(context, file.partial_path, parameters) : NULL;
    output_close(&file);
    model_writer_free(&keys);
    return loaded;
}

/* A SentencePiece tokenizer falls back on a token for each byte, and libllama throws where there is none. */
static bool check_byte_tokens(const tokenizer *words, const char *path) {
    enum { PAST_UTF8 = 0xf5 };
    if (llama_vocab_type(words->vocabulary) != LLAMA_VOCAB_TYPE_SPM)
        return true;
    bool found[256] = {false};
    for (int32_t id = 0; id < tokenizer_size(words); id++) {
        const char *spelling = llama_vocab_get_text(words->vocabulary, id);
        if (strlen(spelling) == 1)
            found[(uint8_t)*spelling] = true;
        else if (strncmp(spelling, "<0x", 3) == 0 && strspn(spelling + 3, "0123456789ABCDEF") == 2 &&
                 strcmp(spelling + 5, ">") == 0)
            found[strtol(spelling + 3, NULL, 16)] = true;
    }
    for (int byte = 1; byte < PAST_UTF8; byte++)
        if (!found[byte])
            return fail(words->context, "%s has no token for the byte 0x%02X, so llama.cpp crashes on some text", path,
                        byte);
    return true;
}

static bool list_controls(tokenizer *words) {
    for (int32_t id = 0; id < tokenizer_size(words); id++) {
        uint8_t first = *llama_vocab_get_text(words->vocabulary, id);
        if (!(llama_vocab_get_attr(words->vocabulary, id) & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN)) ||
            !first)
            continue;
        words->starts_control[first] = true;
        if (!token_list_add(words->context, &words->controls, &id, 1))
            return false;
    }
    return true;
}

tokenizer *tokenizer_open(snug_context *context, const model_file *model) {
    if (!find_spellings(context, model))
        return NULL;
    tokenizer *words = calloc(1, sizeof *words);
    if (!words)
        return fail_null_out_of_memory(context);
    words->context = context;
    words->model = load_vocabulary(context, model);
    words->vocabulary = words->model ? llama_model_get_vocab(words->model) : NULL;
    if (words->vocabulary && llama_vocab_type(words->vocabulary) != LLAMA_VOCAB_TYPE_NONE &&
        check_byte_tokens(words, model->paths[0]) && list_controls(words))
        return words;
    context_record_error(context, "%s has no tokenizer, so it cannot read text", model->paths[0]);
    tokenizer_close(words);
    return NULL;
}

void tokenizer_close(tokenizer *words) {
    if (words && words->model)
        llama_model_free(words->model);
    if (words)
        token_list_free(&words->controls);
    free(words);
}

snug_context *tokenizer_context(const tokenizer *words) {
    return words->context;
}

const char *tokenizer_chat_template(const tokenizer *words, const char *name) {
    return llama_model_chat_template(words->model, name);
}

int64_t tokenizer_size(const tokenizer *words) {
    return llama_vocab_n_tokens(words->vocabulary);
}

int32_t tokenizer_bos(const tokenizer *words) {
    return llama_vocab_get_add_bos(words->vocabulary) ? llama_vocab_bos(words->vocabulary) : NO_TOKEN;
}

text_ends tokenizer_ends(const tokenizer *words) {
    int32_t eos = llama_vocab_eos(words->vocabulary);
    return (text_ends){llama_vocab_bos(words->vocabulary), eos, tokenizer_bos(words) != NO_TOKEN,
                       eos != NO_TOKEN && llama_vocab_get_add_eos(words->vocabulary)};
}

bool tokenizer_ends_generation(const tokenizer *words, int32_t token) {
    return llama_vocab_is_eog(words->vocabulary, token);
}

control_token tokenizer_find_control(const tokenizer *words, const char *string, size_t length) {
    control_token found = {0};
    for (size_t at = 0; at < length && !found.start; at++) {
        for (int64_t i = 0; words->starts_control[(uint8_t)string[at]] && i < words->controls.count; i++) {
            const char *spelling = llama_vocab_get_text(words->vocabulary, words->controls.ids[i]);
            size_t size = strlen(spelling);
            if (size > found.length && size <= length - at && memcmp(string + at, spelling, size) == 0)
                found = (control_token){string + at, size, words->controls.ids[i]};
        }
    }
    return found;
}

static size_t next_part_length(const char *string, size_t length) {
    size_t run = 0;
    for (size_t at = 1; at < length; at++) {
        unsigned char byte = string[at], before = string[at - 1];
        run = (byte <= ' ') == (before <= ' ') ? run + 1 : 0;
        bool starts_line = before == '\n' && isalpha(byte), starts_character = (byte & 0xc0) != 0x80;
        if ((at >= PART_BYTES && starts_line) || (starts_character && (run >= LONGEST_RUN || at >= 4 * PART_BYTES)))
            return at;
    }
    return length;
}

typedef struct {
    const tokenizer *words;
    const char *string;
    int32_t length;
    bool specials;
    int32_t *ids, count; /* a negative count asks for that much room */
} text_part;

static void tokenize(void *user) {
    text_part *part = user;
    part->count = llama_tokenize(part->words->vocabulary, part->string, part->length, part->ids, -part->count, false,
                                 part->specials);
}

static bool encode_part(const tokenizer *words, const char *string, int32_t length, bool specials, token_list *list) {
    static const char WHAT[] = "llama.cpp cannot tokenize the text";
    text_part part = {words, string, length, specials, .count = -(length + 2)};
    while (part.count < 0) {
        if (part.count == INT32_MIN)
            return fail(words->context, "%s", WHAT);
        if (!(part.ids = token_list_reserve(words->context, list, -part.count)) ||
            !engine_try(words->context, WHAT, tokenize, &part))
            return false;
    }
    list->count += part.count;
    return true;
}

bool tokenizer_encode(const tokenizer *words, const char *string, size_t length, special_tokens specials,
                      token_list *list) {
    for (size_t at = 0, part; at < length; at += part) {
        part = next_part_length(string + at, length - at);
        if (!context_running(words->context) ||
            !encode_part(words, string + at, (int32_t)part, specials == SPECIALS_AS_TOKENS, list))
            return false;
    }
    return true;
}

void tokenizer_decode(const tokenizer *words, const int32_t *ids, int64_t count, text *out) {
    text_add(out, "", 0);
    for (int64_t i = 0; i < count; i++) {
        char piece[1024];
        int32_t length = ids[i] >= 0 && ids[i] < tokenizer_size(words)
                             ? llama_token_to_piece(words->vocabulary, ids[i], piece, sizeof piece, 0, true)
                             : -1;
        if (length >= 0)
            text_add(out, piece, length);
        else
            text_printf(out, "<#%d>", ids[i]);
    }
}

/* Converters fill the gap between a tokenizer and its larger embedding with made-up names, or leave it out. */
static bool is_padding(const char *spelling, uint64_t length) {
    static const char *const FORMS[][2] = {{"[PAD", "]"}, {"<dummy", ">"}};
    for (size_t i = 0; i < COUNT_OF(FORMS); i++) {
        size_t at = strlen(FORMS[i][0]);
        if (length < at + 2 || memcmp(spelling, FORMS[i][0], at) != 0)
            continue;
        while (at < length - 1 && isdigit((unsigned char)spelling[at]))
            at++;
        if (at == length - 1 && spelling[at] == *FORMS[i][1])
            return true;
    }
    return length == 0;
}

/* Some converters spell U+2581 in added tokens as the space that it stands for. */
static void add_spelling(text *out, const char *spelling, uint64_t length) {
    for (const char *mark; (mark = memmem(spelling, length, "\xe2\x96\x81", 3)); spelling = mark + 3) {
        text_add(out, spelling, mark - spelling);
        text_add(out, " ", 1);
        length -= mark + 3 - spelling;
    }
    text_add(out, spelling, length);
}

bool tokenizer_hash(snug_context *context, const model_file *model, digest *hash, int64_t *size) {
    const model_entry *entry = find_spellings(context, model);
    if (!entry)
        return false;
    text listing = {0};
    const uint8_t *cursor = entry->elements;
    for (uint64_t id = 0, length = 0; id < entry->count; id++) {
        const char *spelling = model_next_string(&cursor, &length);
        if (is_padding(spelling, length))
            continue;
        text_printf(&listing, "%llu ", (unsigned long long)id);
        add_spelling(&listing, spelling, length);
        text_add(&listing, "", 1);
    }
    bool ok = listing.failed ? fail_out_of_memory(context) : hash_bytes(context, listing.bytes, listing.length, hash);
    text_free(&listing);
    if (size)
        *size = (int64_t)entry->count;
    return ok;
}

bool tokenizers_require_same(snug_context *context, const model_file *first, const model_file *second) {
    digest ours, theirs;
    return tokenizer_hash(context, first, &ours, NULL) && tokenizer_hash(context, second, &theirs, NULL) &&
           (strcmp(ours.hex, theirs.hex) == 0 ||
            fail(context, "%s and %s have different tokenizers, so their logits cannot be compared", first->paths[0],
                 second->paths[0]));
}
