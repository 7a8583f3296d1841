/* A tokenizer is recognised by its steps, written out as text, so that a fine-tune with new tokens is known too. */
#include "convert/vocabulary.h"

#include "base/text.h"

#include <string.h>

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)|"
#define WORDS "[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|"
#define SYMBOLS_AND_SPACES "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define SPLIT_WITH_DIGITS(digits) "Split(" CONTRACTIONS WORDS digits SYMBOLS_AND_SPACES ") ByteLevel(no regex)"

static const struct {
    const char *steps, *name;
} KNOWN[] = {
    {"ByteLevel", "gpt-2"},
    {"Digits ByteLevel", "smollm"},
    {SPLIT_WITH_DIGITS("\\p{N}{1,3}"), "dbrx"},
    {SPLIT_WITH_DIGITS("\\p{N}{1,3}") " ignore_merges", "llama-bpe"},
    {SPLIT_WITH_DIGITS("\\p{N}"), "qwen2"},
    /* llama.cpp never normalizes, and so agrees with Qwen on text that is in NFC already, as nearly all is. */
    {"NFC " SPLIT_WITH_DIGITS("\\p{N}"), "qwen2"},
};

static const char *string_at(const json_t *object, const char *key) {
    const char *string = json_string_value(json_object_get(object, key));
    return string ? string : "";
}

/* The known patterns match every character, so keeping only their matches is the same as isolating them. */
static void describe_split(text *out, const json_t *step) {
    const char *behavior = string_at(step, "behavior");
    bool isolates = strcmp(behavior, json_is_true(json_object_get(step, "invert")) ? "Removed" : "Isolated") == 0;
    text_printf(out, "(%s%s%s)", string_at(json_object_get(step, "pattern"), "Regex"), isolates ? "" : ", ",
                isolates ? "" : behavior);
}

/* `list` is the key under which a Sequence holds its steps. */
static void describe(text *out, const json_t *step, const char *list) {
    const char *type = string_at(step, "type");
    if (!step || json_is_null(step))
        return;
    if (strcmp(type, "Sequence") == 0) {
        const json_t *steps = json_object_get(step, list);
        for (size_t i = 0; i < json_array_size(steps); i++)
            describe(out, json_array_get(steps, i), list);
        return;
    }
    text_printf(out, " %s", *type ? type : "unnamed");
    if (strcmp(type, "Split") == 0)
        describe_split(out, step);
    if (strcmp(type, "Digits") == 0 && !json_is_true(json_object_get(step, "individual_digits")))
        text_printf(out, "(in runs)");
    if (strcmp(type, "ByteLevel") == 0 && json_is_false(json_object_get(step, "use_regex")))
        text_printf(out, "(no regex)");
    if (strcmp(type, "ByteLevel") == 0 && !json_is_false(json_object_get(step, "add_prefix_space")))
        text_printf(out, "(add_prefix_space)");
}

static bool require_plain_bpe(snug_context *context, const json_t *model) {
    const char *type = string_at(model, "type");
    /* Early files do not name the type. */
    if (*type ? strcmp(type, "BPE") != 0 : !json_object_get(model, "merges"))
        return fail(context, "the tokenizer is %.40s, and snug converts only byte-level BPE" USE_A_GGUF,
                    *type ? type : "of no known kind");
    if (json_is_true(json_object_get(model, "byte_fallback")))
        return fail(context, "the tokenizer is SentencePiece BPE, and snug converts only byte-level BPE" USE_A_GGUF);
    return (!*string_at(model, "continuing_subword_prefix") && !*string_at(model, "end_of_word_suffix")) ||
           fail(context, "the tokenizer is a BPE that marks parts of words, which snug cannot convert" USE_A_GGUF);
}

const char *pre_tokenizer_name(snug_context *context, const json_t *tokenizer) {
    const json_t *model = json_object_get(tokenizer, "model");
    if (!require_plain_bpe(context, model))
        return NULL;
    text steps = {0};
    describe(&steps, json_object_get(tokenizer, "normalizer"), "normalizers");
    describe(&steps, json_object_get(tokenizer, "pre_tokenizer"), "pretokenizers");
    if (json_is_true(json_object_get(model, "ignore_merges")))
        text_printf(&steps, " ignore_merges");
    const char *described = steps.length && !steps.failed ? steps.bytes + 1 : "no steps", *name = NULL;
    for (size_t i = 0; i < COUNT_OF(KNOWN); i++)
        if (strcmp(KNOWN[i].steps, described) == 0)
            name = KNOWN[i].name;
    if (!name)
        context_record_error(context, "snug knows no match in llama.cpp for the pre-tokenizer '%.300s'" USE_A_GGUF,
                             described);
    text_free(&steps);
    return name;
}
