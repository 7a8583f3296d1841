/* Which tokens start, end and pad a text, and whether the tokenizer adds them by itself. */
#include "convert/tokenizer/vocabulary.h"

#include <string.h>

enum { BOS, EOS, NO_TOKEN = -1 };

static const struct {
    const char *text_key, *id_key, *gguf_key;
} ROLES[] = {
    [BOS] = {"bos_token", "bos_token_id", "tokenizer.ggml.bos_token_id"},
    [EOS] = {"eos_token", "eos_token_id", "tokenizer.ggml.eos_token_id"},
    {"unk_token", "unk_token_id", "tokenizer.ggml.unknown_token_id"},
    {"pad_token", "pad_token_id", "tokenizer.ggml.padding_token_id"},
    {"mask_token", "mask_token_id", "tokenizer.ggml.mask_token_id"},
};

/* What the post-processor puts before and after a text. */
typedef struct {
    bool has_template;
    int64_t added[2];
} wrapping;

/* `token` is a string, or an object with the string as its content. */
static int64_t find_id(const json_t *ids, const json_t *token) {
    const char *text = json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
    const json_t *id = text ? json_object_get(ids, text) : NULL;
    return id ? json_integer_value(id) : NO_TOKEN;
}

static int64_t id_in_role(const checkpoint *source, const json_t *ids, size_t role) {
    int64_t id = find_id(ids, json_object_get(source->json[CHECKPOINT_TOKENIZER_CONFIG], ROLES[role].text_key));
    if (id == NO_TOKEN)
        id = find_id(ids, json_object_get(source->json[CHECKPOINT_SPECIAL_TOKENS], ROLES[role].text_key));
    if (id != NO_TOKEN)
        return id;
    const json_t *config = source->json[CHECKPOINT_CONFIG], *given = json_object_get(config, ROLES[role].id_key);
    if (!given || json_is_null(given))
        given = json_object_get(json_object_get(config, "text_config"), ROLES[role].id_key);
    given = json_is_array(given) ? json_array_get(given, 0) : given;
    double number = json_is_number(given) ? json_number_value(given) : NO_TOKEN;
    return number >= 0 && number < (double)json_object_size(ids) ? (int64_t)number : NO_TOKEN;
}

static bool read_template(checkpoint *source, const json_t *pieces, const json_t *ids, wrapping *wrap) {
    int side = BOS;
    wrap->has_template = true;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *token = json_object_get(json_array_get(pieces, i), "SpecialToken");
        if (!token) {
            side = EOS;
            continue;
        }
        bool is_first = wrap->added[side] == NO_TOKEN;
        wrap->added[side] = find_id(ids, json_object_get(token, "id"));
        if (!is_first || wrap->added[side] == NO_TOKEN)
            return fail_foreign(source, "the tokenizer adds more than one known token to each end of a text");
    }
    return true;
}

static bool read_processor(checkpoint *source, const json_t *processor, const json_t *ids, wrapping *wrap) {
    const char *type = json_string_value(json_object_get(processor, "type"));
    if (!type || strcmp(type, "ByteLevel") == 0)
        return true;
    if (strcmp(type, "TemplateProcessing") == 0)
        return read_template(source, json_object_get(processor, "single"), ids, wrap);
    if (strcmp(type, "Sequence") != 0)
        return fail_foreign(source, "snug cannot convert the tokenizer's post-processor %.40s", type);
    const json_t *steps = json_object_get(processor, "processors");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (!read_processor(source, json_array_get(steps, i), ids, wrap))
            return false;
    return true;
}

bool special_tokens_convert(checkpoint *source, const json_t *ids, bool starts_texts, model_writer *writer) {
    static const char *const add_keys[][2] = {
        [BOS] = {"add_bos_token", "tokenizer.ggml.add_bos_token"},
        [EOS] = {"add_eos_token", "tokenizer.ggml.add_eos_token"},
    };
    wrapping wrap = {.added = {NO_TOKEN, NO_TOKEN}};
    if (!read_processor(source, json_object_get(source->json[CHECKPOINT_TOKENIZER], "post_processor"), ids, &wrap))
        return false;
    for (size_t role = 0; role < COUNT_OF(ROLES); role++) {
        int64_t named = id_in_role(source, ids, role), added = role <= EOS ? wrap.added[role] : NO_TOKEN;
        if (added != NO_TOKEN || named != NO_TOKEN)
            model_set_u32(writer, ROLES[role].gguf_key, (uint32_t)(added != NO_TOKEN ? added : named));
        if (role > EOS)
            continue;
        /* Generation must still stop at the named token. */
        if (role == EOS && added != NO_TOKEN && named != NO_TOKEN && added != named)
            model_set_u32(writer, "tokenizer.ggml.eot_token_id", (uint32_t)named);
        const json_t *wish = json_object_get(source->json[CHECKPOINT_TOKENIZER_CONFIG], add_keys[role][0]);
        bool asked = json_is_boolean(wish) ? json_is_true(wish) : role == BOS && starts_texts;
        model_set_bool(writer, add_keys[role][1], wrap.has_template ? added != NO_TOKEN : asked && named != NO_TOKEN);
    }
    return true;
}
