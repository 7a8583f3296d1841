/* A tokenizer is recognised by its steps, written out as text, so that a fine-tune with new tokens is known too. */
#include "convert/tokenizer/vocabulary.h"

#include "base/text.h"

#include <string.h>

#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define CAPITALS "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define SMALLS "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SPLIT(pattern) "Split(" pattern "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+) ByteLevel(no regex)"
#define SPLIT_WITH_DIGITS(digits) SPLIT(CONTRACTIONS "|" LEAD "\\p{L}+|" digits "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*")
#define SPLIT_WITH_MARKS SPLIT(CONTRACTIONS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*")
#define SPLIT_BY_CASE(ending, digits)                                                                                  \
    SPLIT(LEAD CAPITALS "*" SMALLS "+" ending "|" LEAD CAPITALS "+" SMALLS "*" ending "|" digits                       \
                        "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*")

static const struct {
    const char *steps;
    pre_tokenizer found;
} KNOWN[] = {
    {"ByteLevel", {"gpt-2"}},
    {"Digits ByteLevel", {"smollm"}},
    {SPLIT_WITH_DIGITS("\\p{N}{1,3}"), {"dbrx"}},
    {SPLIT_WITH_DIGITS("\\p{N}{1,3}") " ignore_merges", {"llama-bpe"}},
    {SPLIT_WITH_DIGITS("\\p{N}"), {"qwen2"}},
    {SPLIT_WITH_MARKS, {"qwen35"}},
    /* llama.cpp never normalizes, and so agrees with Qwen on text that is in NFC already, as nearly all is. */
    {"NFC " SPLIT_WITH_DIGITS("\\p{N}"), {"qwen2"}},
    {"NFC " SPLIT_WITH_MARKS, {"qwen35"}},
    {SPLIT_BY_CASE("", "\\p{N}") " ignore_merges", {"tekken"}},
    {SPLIT_BY_CASE(CONTRACTIONS "?", "\\p{N}{1,3}"), {"gpt-4o"}},
    /* llama.cpp has no form of it that looks whole words up first. */
    {SPLIT_BY_CASE(CONTRACTIONS "?", "\\p{N}{1,3}") " ignore_merges", {"gpt-4o"}},
    /* SentencePiece's. Gemma splits at spaces, but none is left by then. */
    {"Prepend(▁) Replace( ▁) byte_fallback", {.adds_space = true}},
    {"Metaspace(▁, before the text) byte_fallback", {.adds_space = true}},
    {"Metaspace(▁) byte_fallback"},
    {"Replace( ▁) byte_fallback"},
    {"Replace( ▁) Split( , MergedWithPrevious) byte_fallback"},
};

static const char *string_at(const json_t *object, const char *key) {
    const char *string = json_string_value(json_object_get(object, key));
    return string ? string : "";
}

/* The known patterns match every character, so keeping only their matches is the same as isolating them. */
static void describe_split(text *out, const json_t *step) {
    const char *behavior = string_at(step, "behavior");
    bool isolates = strcmp(behavior, json_is_true(json_object_get(step, "invert")) ? "Removed" : "Isolated") == 0;
    const json_t *pattern = json_object_get(step, "pattern");
    text_printf(out, "(%s%s%s%s)", string_at(pattern, "Regex"), string_at(pattern, "String"), isolates ? "" : ", ",
                isolates ? "" : behavior);
}

static void describe_metaspace(text *out, const json_t *step) {
    bool prepends = strcmp(string_at(step, "prepend_scheme"), "never") != 0 &&
                    !json_is_false(json_object_get(step, "add_prefix_space"));
    text_printf(out, "(%s%s%s)", string_at(step, "replacement"), prepends ? ", before the text" : "",
                json_is_true(json_object_get(step, "split")) ? ", split" : "");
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
    if (strcmp(type, "Metaspace") == 0)
        describe_metaspace(out, step);
    if (strcmp(type, "Prepend") == 0)
        text_printf(out, "(%s)", string_at(step, "prepend"));
    if (strcmp(type, "Replace") == 0)
        text_printf(out, "(%s%s)", string_at(json_object_get(step, "pattern"), "String"), string_at(step, "content"));
    if (strcmp(type, "Digits") == 0 && !json_is_true(json_object_get(step, "individual_digits")))
        text_printf(out, "(in runs)");
    if (strcmp(type, "ByteLevel") == 0 && json_is_false(json_object_get(step, "use_regex")))
        text_printf(out, "(no regex)");
    if (strcmp(type, "ByteLevel") == 0 && !json_is_false(json_object_get(step, "add_prefix_space")))
        text_printf(out, "(add_prefix_space)");
}

static bool require_plain_bpe(checkpoint *source, const json_t *model) {
    const char *type = string_at(model, "type");
    /* Early files do not name the type. */
    if (*type ? strcmp(type, "BPE") != 0 : !json_object_get(model, "merges"))
        return fail_foreign(source, "the tokenizer is %.40s, and snug converts only BPE",
                            *type ? type : "of no known kind");
    return (!*string_at(model, "continuing_subword_prefix") && !*string_at(model, "end_of_word_suffix")) ||
           fail_foreign(source, "the tokenizer is a BPE that marks parts of words, which snug cannot convert");
}

bool pre_tokenizer_find(checkpoint *source, pre_tokenizer *found) {
    static const char *const OPTIONS[] = {"ignore_merges", "byte_fallback"};
    const json_t *tokenizer = source->json[CHECKPOINT_TOKENIZER], *model = json_object_get(tokenizer, "model");
    if (!require_plain_bpe(source, model))
        return false;
    text steps = {0};
    describe(&steps, json_object_get(tokenizer, "normalizer"), "normalizers");
    describe(&steps, json_object_get(tokenizer, "pre_tokenizer"), "pretokenizers");
    for (size_t i = 0; i < COUNT_OF(OPTIONS); i++)
        if (json_is_true(json_object_get(model, OPTIONS[i])))
            text_printf(&steps, " %s", OPTIONS[i]);
    const char *described = steps.length && !steps.failed ? steps.bytes + 1 : "no steps";
    size_t known = 0;
    while (known < COUNT_OF(KNOWN) && strcmp(KNOWN[known].steps, described) != 0)
        known++;
    bool ok = known < COUNT_OF(KNOWN) ||
              fail_foreign(source, "snug knows no match in llama.cpp for the pre-tokenizer '%.300s'", described);
    if (ok)
        *found = KNOWN[known].found;
    text_free(&steps);
    return ok;
}
