/* The stored form of a panel: JSON, with a row on each line. docs/panels.md describes it. */
#include "panel/panel.h"

#include "base/limited_json.h"
#include "base/output.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

/* A panel without replies keeps the first version, which every release reads. */
static const char FIRST_SCHEMA[] = "snug.panel/1", SCHEMA[] = "snug.panel/2", SCHEMA_FAMILY[] = "snug.panel/";

/* All that the panel's own hash leaves out. */
static bool hash_labels(snug_context *context, const panel *rows, digest *out) {
    text listing = {0};
    text_printf(&listing, "%s\t%lld\t%lld\n", rows->tokenizer_hash.hex, (long long)rows->vocabulary,
                (long long)rows->block_tokens);
    for (size_t i = 0; i < rows->count; i++)
        text_printf(&listing, "%s\t%s\n", rows->labels[i].id, rows->labels[i].document);
    bool ok = listing.failed ? fail_out_of_memory(context) : hash_bytes(context, listing.bytes, listing.length, out);
    text_free(&listing);
    return ok;
}

json_t *tokens_to_json(token_row row) {
    json_t *ids = json_array();
    for (int64_t i = 0; i < row.length; i++)
        if (json_array_append_new(ids, json_integer(row.tokens[i])) != 0)
            return result_finish(ids, false);
    return ids;
}

bool tokens_from_json(pool *memory, const json_t *list, token_row *row) {
    int32_t *ids = POOL_ARRAY(memory, int32_t, json_array_size(list));
    for (size_t i = 0; ids && i < json_array_size(list); i++) {
        const json_t *id = json_array_get(list, i);
        ids[i] = (int32_t)json_integer_value(id);
        if (!json_is_integer(id) || ids[i] != json_integer_value(id))
            return fail(memory->context, "position %zu is not a token id", i);
    }
    *row = (token_row){ids, (int64_t)json_array_size(list)};
    return ids;
}

json_t *replies_to_json(const row_label *label) {
    return label->replies.length ? tokens_to_json(label->replies) : NULL;
}

bool replies_from_json(pool *memory, const json_t *row, row_label *label) {
    const json_t *bounds = json_object_get(row, "replies");
    return !bounds || tokens_from_json(memory, bounds, &label->replies);
}

static json_t *row_to_json(token_row row, const row_label *label) {
    return json_pack("{s:s, s:s, s:s, s:I, s:s, s:o*, s:o}", "row_id", label->id, "domain", label->domain, "document",
                     label->document, "token_count", (json_int_t)row.length, "token_ids_sha256", label->token_hash.hex,
                     "replies", replies_to_json(label), "token_ids", tokens_to_json(row));
}

static json_t *header_to_json(snug_context *context, const panel *rows) {
    digest labels;
    if (!hash_labels(context, rows, &labels))
        return NULL;
    return json_pack("{s:s, s:s, s:s, s:s?, s:I, s:I}", "schema", panel_reply_tokens(rows) ? SCHEMA : FIRST_SCHEMA,
                     "sha256", rows->hash.hex, "labels_sha256", labels.hex, "tokenizer_sha256",
                     rows->tokenizer_hash.hex[0] ? rows->tokenizer_hash.hex : NULL, "vocabulary",
                     (json_int_t)rows->vocabulary, "block_tokens", (json_int_t)rows->block_tokens);
}

json_t *panel_to_json(snug_context *context, const panel *rows) {
    json_t *stored = header_to_json(context, rows);
    bool ok = json_object_set_new(stored, "rows", json_array()) == 0;
    for (size_t i = 0; ok && i < rows->count; i++)
        ok = json_array_append_new(json_object_get(stored, "rows"), row_to_json(rows->rows[i], &rows->labels[i])) == 0;
    return result_finish(stored, ok || fail_out_of_memory(context));
}

/* Takes `value`. */
static void add_json(text *out, json_t *value, size_t flags) {
    char *dumped = json_dumps(value, JSON_COMPACT | flags);
    if (dumped)
        text_add(out, dumped, strlen(dumped));
    out->failed |= !dumped;
    free(dumped);
    json_decref(value);
}

bool panel_save(snug_context *context, const panel *rows, const char *path) {
    text out = {0};
    text_printf(&out, "{");
    add_json(&out, header_to_json(context, rows), JSON_EMBED);
    for (size_t i = 0; i < rows->count; i++) {
        text_printf(&out, "%s\n", i ? "," : ",\"rows\":[");
        add_json(&out, row_to_json(rows->rows[i], &rows->labels[i]), 0);
    }
    text_printf(&out, "\n]}\n");
    bool ok = (!out.failed || fail_out_of_memory(context)) &&
              (out.length <= PANEL_MAX_FILE_BYTES || fail(context, "the panel is too large to store; use --tokens")) &&
              output_save(context, path, out.bytes, out.length);
    text_free(&out);
    return ok;
}

static bool row_from_json(pool *memory, json_t *stored, token_row *row, row_label *label) {
    json_error_t error;
    json_int_t count = 0;
    const char *hash = NULL;
    json_t *list = NULL;
    if (json_unpack_ex(stored, &error, 0, "{s:s, s:s, s:s, s:I, s:s, s:o}", "row_id", &label->id, "domain",
                       &label->domain, "document", &label->document, "token_count", &count, "token_ids_sha256", &hash,
                       "token_ids", &list) != 0)
        return fail(memory->context, "%s", error.text);
    if (count != (json_int_t)json_array_size(list))
        return fail(memory->context, "its token_count is %lld, but it has %zu ids", (long long)count,
                    json_array_size(list));
    return tokens_from_json(memory, list, row) && replies_from_json(memory, stored, label) &&
           panel_hash_tokens(memory->context, *row, &label->token_hash) &&
           (strcmp(hash, label->token_hash.hex) == 0 ||
            fail(memory->context, "its tokens do not match its token_ids_sha256, so the panel has been changed"));
}

static bool rows_from_json(pool *scratch, const json_t *list, int64_t vocabulary, const digest *tokenizer, panel *out) {
    size_t count = json_array_size(list);
    token_row *rows = POOL_ARRAY(scratch, token_row, count);
    row_label *labels = POOL_ARRAY(scratch, row_label, count);
    if (!rows || !labels)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!row_from_json(scratch, json_array_get(list, i), &rows[i], &labels[i]))
            return fail_within(scratch->context, "row %zu", i);
    return panel_from_rows(scratch->context, rows, labels, count, vocabulary, tokenizer, out);
}

static bool check_schema(snug_context *context, const json_t *stored) {
    const char *schema = json_string_value(json_object_get(stored, "schema"));
    if (!schema || strncmp(schema, SCHEMA_FAMILY, strlen(SCHEMA_FAMILY)) != 0)
        return fail(context, "not a panel; make one with snug panel build, or from a plan with snug panel import");
    return strcmp(schema, FIRST_SCHEMA) == 0 || strcmp(schema, SCHEMA) == 0 ||
           fail(context, "the panel's format is newer than %s; upgrade snug", SCHEMA);
}

bool panel_from_json(snug_context *context, const json_t *stored, panel *out) {
    *out = (panel){.memory = {.context = context}};
    json_error_t error;
    const char *hash = NULL, *labels_hash = NULL;
    json_int_t vocabulary = 0, block_tokens = 0;
    if (!check_schema(context, stored))
        return false;
    if (json_unpack_ex((json_t *)stored, &error, 0, "{s:s, s:s, s:I, s:I}", "sha256", &hash, "labels_sha256",
                       &labels_hash, "vocabulary", &vocabulary, "block_tokens", &block_tokens) != 0)
        return fail(context, "the panel is damaged: %s", error.text);
    digest tokenizer = {0}, labels;
    const char *tokenizer_hex = json_string_value(json_object_get(stored, "tokenizer_sha256"));
    if (tokenizer_hex && !digest_parse(tokenizer_hex, &tokenizer))
        return fail(context, "the panel is damaged: its tokenizer_sha256 is not a SHA-256");
    pool scratch = {.context = context};
    bool ok = rows_from_json(&scratch, json_object_get(stored, "rows"), vocabulary, &tokenizer, out);
    pool_free(&scratch);
    out->block_tokens = block_tokens;
    if (!ok || !hash_labels(context, out, &labels))
        return false;
    if (strcmp(hash, out->hash.hex) != 0)
        return fail(context, "the rows do not match the panel's sha256: their order, number or labels have changed");
    return strcmp(labels_hash, labels.hex) == 0 ||
           fail(context, "the panel does not match its labels_sha256: an id, a name or the tokenizer has changed");
}

bool panel_parse(snug_context *context, const char *path, const char *content, panel *out) {
    *out = (panel){.memory = {.context = context}};
    json_error_t error;
    json_t *stored = limited_json_load_string(content, LIMITED_JSON_TOKEN_IDS, &error);
    bool ok = !stored && panel_text_has_magic(content)
                  ? fail(context, "the panel is damaged or cut short at line %d: %s", error.line, error.text)
                  : panel_from_json(context, stored, out);
    json_decref(stored);
    panel_input input;
    return (ok || fail_within(context, "%s", path)) && panel_describe_input(&out->memory, path, &input) &&
           panel_set_inputs(out, &input, 1);
}

bool panel_load(snug_context *context, const char *path, panel *out) {
    *out = (panel){.memory = {.context = context}};
    pool scratch = {.context = context};
    const char *content = file_read_text(&scratch, path, PANEL_MAX_FILE_BYTES, NULL);
    bool ok = content && panel_parse(context, path, content, out);
    pool_free(&scratch);
    return ok;
}

bool panel_text_has_magic(const char *start) {
    static const char *const WORDS[] = {"{", "\"schema\"", ":", "\"snug.panel/"};
    for (size_t i = 0; i < COUNT_OF(WORDS); i++) {
        start = string_skip_blanks(start);
        if (strncmp(start, WORDS[i], strlen(WORDS[i])) != 0)
            return false;
        start += strlen(WORDS[i]);
    }
    return true;
}

bool panel_has_magic(const char *path) {
    char start[128] = "";
    return file_peek(path, start, sizeof start - 1) && panel_text_has_magic(start);
}
