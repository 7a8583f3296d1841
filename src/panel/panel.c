/* Sealing rows, and questions about a panel. */
#include "panel/panel.h"

#include "engine/tokenizer.h"
#include "panel/replies.h"

#include <stdio.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "token ids are hashed and stored as they lie in memory");

enum { LONGEST_ID = 128, LONGEST_LABEL = 4096 };

bool panel_source_is_built_in(const char *source) {
    return strcmp(source, "built-in") == 0 && !file_exists(source);
}

int64_t panel_reply_tokens(const panel *rows) {
    int64_t count = 0;
    for (size_t i = 0; rows->labels && i < rows->count; i++)
        count += replies_token_count(rows->labels[i].replies);
    return count;
}

bool panel_hash_tokens(snug_context *context, token_row row, digest *out) {
    return hash_bytes(context, row.tokens, row.length * sizeof *row.tokens, out);
}

static bool check_tokens(snug_context *context, token_row row, int64_t vocabulary) {
    if (row.length < 2 || row.length > MAX_ROW_LENGTH)
        return fail(context, "it has %lld tokens, and a row needs 2 to %d", (long long)row.length, MAX_ROW_LENGTH);
    for (int64_t i = 0; i < row.length; i++)
        if (row.tokens[i] < 0 || row.tokens[i] >= vocabulary)
            return fail(context, "the token id %d at position %lld is outside the vocabulary of %lld", row.tokens[i],
                        (long long)i, (long long)vocabulary);
    return true;
}

/* Labels go into tables, a line to a row. */
static const char *copy_label(pool *memory, const char *label, const char *what) {
    char *copy = pool_string(memory, label, strnlen(label, LONGEST_LABEL));
    if (!copy)
        return NULL;
    text_make_printable(copy);
    if (!*copy || strcmp(copy, label) != 0)
        return fail_null(memory->context, "its %s must be 1 to %d bytes of printable UTF-8", what, LONGEST_LABEL);
    return copy;
}

/* Capture hooks put ids into file names. */
static bool check_id(snug_context *context, const char *id) {
    return (strlen(id) <= LONGEST_ID && !strpbrk(id, "/\\")) ||
           fail(context, "its id must be at most %d bytes, without slashes", LONGEST_ID);
}

static bool add_row(panel *out, token_row row, row_label given) {
    pool *memory = &out->memory;
    row_label *label = &out->labels[out->count];
    if (!check_tokens(memory->context, row, out->vocabulary) ||
        !replies_check(memory->context, given.replies, row.length) ||
        !panel_hash_tokens(memory->context, row, &label->token_hash))
        return false;
    char seed[96], own_document[32];
    digest id;
    int length = snprintf(seed, sizeof seed, "%zu %s", out->count, label->token_hash.hex);
    snprintf(own_document, sizeof own_document, "row %zu", out->count);
    if (!hash_bytes(memory->context, seed, length, &id))
        return false;
    label->id = copy_label(memory, given.id ? given.id : id.hex, "id");
    label->domain = copy_label(memory, given.domain ? given.domain : "text", "domain");
    label->document = copy_label(memory, given.document ? given.document : own_document, "document");
    label->replies = replies_within(memory, given.replies, 0, row.length, 0);
    out->rows[out->count] = (token_row){pool_copy(memory, row.tokens, row.length * sizeof *row.tokens), row.length};
    if (!label->id || !label->domain || !label->document || memory->failed || !check_id(memory->context, label->id))
        return false;
    out->count++;
    out->tokens += row.length;
    return true;
}

/* Numbers the names in the order of their first use. -1 when memory is out. */
static json_int_t number_name(json_t *numbers, const char *name) {
    const json_t *known = json_object_get(numbers, name);
    json_int_t next = (json_int_t)json_object_size(numbers);
    if (known)
        return json_integer_value(known);
    return json_object_set_new(numbers, name, json_integer(next)) == 0 ? next : -1;
}

/* Documents go in by number, so that the same text under another file name is the same panel. */
static bool seal(snug_context *context, panel *out) {
    json_t *documents = json_object(), *ids = json_object(), *domains = json_object();
    text listing = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < out->count; i++) {
        const row_label *label = &out->labels[i];
        json_int_t document = number_name(documents, label->document), id = number_name(ids, label->id);
        json_int_t domain = number_name(domains, label->domain);
        text_printf(&listing, "%s\t%s\t%lld", label->token_hash.hex, label->domain, (long long)document);
        for (int64_t k = 0; k < label->replies.length; k++)
            text_printf(&listing, "\t%d", label->replies.tokens[k]);
        text_printf(&listing, "\n");
        if (document < 0 || id < 0 || domain < 0 || listing.failed)
            ok = fail_out_of_memory(context);
        else if (id != (json_int_t)i)
            ok = fail(context, "rows %lld and %zu have the same id", (long long)id, i);
        else if (domain >= PANEL_MAX_DOMAINS)
            ok = fail(context, "a panel has at most %d domains", PANEL_MAX_DOMAINS);
    }
    ok = ok && hash_bytes(context, listing.bytes, listing.length, &out->hash);
    json_decref(documents);
    json_decref(ids);
    json_decref(domains);
    text_free(&listing);
    return ok;
}

bool panel_from_rows(snug_context *context, const token_row *rows, const row_label *labels, size_t count,
                     int64_t vocabulary, const digest *tokenizer_digest, panel *out) {
    *out = (panel){.memory = {.context = context}, .vocabulary = vocabulary};
    if (!count || count > PANEL_MAX_ROWS)
        return fail(context, "a panel holds 1 to %d rows, and this has %zu", PANEL_MAX_ROWS, count);
    if (vocabulary < 1 || vocabulary > INT32_MAX)
        return fail(context, "a vocabulary cannot have %lld entries", (long long)vocabulary);
    if (tokenizer_digest)
        out->tokenizer_hash = *tokenizer_digest;
    out->rows = POOL_ARRAY(&out->memory, token_row, count);
    out->labels = POOL_ARRAY(&out->memory, row_label, count);
    if (!out->rows || !out->labels)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!add_row(out, rows[i], labels ? labels[i] : (row_label){0}))
            return fail_within(context, "row %zu", i);
        if (out->tokens > PANEL_MAX_TOKENS)
            return fail(context, "a panel holds at most %d tokens", PANEL_MAX_TOKENS);
    }
    return seal(context, out);
}

bool panel_copy(snug_context *context, const panel *rows, panel *out) {
    bool ok =
        panel_from_rows(context, rows->rows, rows->labels, rows->count, rows->vocabulary, &rows->tokenizer_hash, out);
    out->block_tokens = rows->block_tokens;
    return ok;
}

void panel_free(panel *rows) {
    pool_free(&rows->memory);
    *rows = (panel){.memory = rows->memory};
}

bool panel_check_model(snug_context *context, const panel *rows, const model_file *model) {
    digest hash;
    int64_t size = 0;
    if (!tokenizer_hash(context, model, &hash, &size))
        return false;
    bool known = rows->tokenizer_hash.hex[0];
    if (known && strcmp(hash.hex, rows->tokenizer_hash.hex) != 0)
        return fail(context, "the panel was made with a different tokenizer (%.12s) from that of %s (%.12s)",
                    rows->tokenizer_hash.hex, model->paths[0], hash.hex);
    if (!known && size != rows->vocabulary)
        return fail(context,
                    "the panel was made with a different tokenizer: its vocabulary has %lld entries, and that "
                    "of %s has %lld",
                    (long long)rows->vocabulary, model->paths[0], (long long)size);
    for (size_t i = 0; i < rows->count; i++)
        if (!check_tokens(context, rows->rows[i], size))
            return fail_within(context, "row %zu does not fit %s", i, model->paths[0]);
    return true;
}

static void count_in(json_t *object, const char *key, int64_t more) {
    json_t *number = json_object_get(object, key);
    json_integer_set(number, json_integer_value(number) + more);
}

json_t *panel_summary(snug_context *context, const panel *rows) {
    json_t *domains = json_array(), *numbers = json_object(), *documents = json_object(), *summary = NULL;
    bool ok = true;
    for (size_t i = 0; ok && i < rows->count; i++) {
        const char *name = rows->labels[i].domain;
        json_int_t number = number_name(numbers, name);
        if (number == (json_int_t)json_array_size(domains))
            json_array_append_new(domains, json_pack("{s:s, s:i, s:i}", "name", name, "rows", 0, "tokens", 0));
        json_t *domain = json_array_get(domains, (size_t)number);
        count_in(domain, "rows", 1);
        count_in(domain, "tokens", rows->rows[i].length);
        ok = domain && number_name(documents, rows->labels[i].document) >= 0;
    }
    if (ok)
        summary = json_pack("{s:s, s:s?, s:I, s:I, s:I, s:I, s:I, s:O}", "sha256", rows->hash.hex, "tokenizer_sha256",
                            rows->tokenizer_hash.hex[0] ? rows->tokenizer_hash.hex : NULL, "vocabulary",
                            (json_int_t)rows->vocabulary, "rows", (json_int_t)rows->count, "tokens",
                            (json_int_t)rows->tokens, "documents", (json_int_t)json_object_size(documents),
                            "block_tokens", (json_int_t)rows->block_tokens, "domains", domains);
    if (summary && panel_reply_tokens(rows))
        summary = result_finish(summary,
                                result_set(context, summary, "reply_tokens", json_integer(panel_reply_tokens(rows))));
    json_decref(domains);
    json_decref(numbers);
    json_decref(documents);
    return summary ? summary : fail_null_out_of_memory(context);
}

bool panel_describe_input(pool *memory, const char *path, panel_input *out) {
    *out = (panel_input){.path = pool_format(memory, "%s", path)};
    return out->path && hash_file(memory->context, path, &out->hash, &out->bytes);
}

bool panel_set_inputs(panel *rows, const panel_input *inputs, size_t count) {
    rows->inputs = pool_copy(&rows->memory, inputs, count * sizeof *inputs);
    for (rows->input_count = 0; rows->inputs && rows->input_count < count; rows->input_count++)
        rows->inputs[rows->input_count].path = pool_format(&rows->memory, "%s", inputs[rows->input_count].path);
    return !rows->memory.failed;
}

bool panel_add_inputs(snug_context *context, const panel *rows, const char *role, json_t *result) {
    for (const panel_input *input = rows->inputs; input && input < rows->inputs + rows->input_count; input++)
        if (!result_add_input(context, result, role, input->path, &input->hash, input->bytes) ||
            (input->in_folder && !result_set(context, result_last_input(result), "in_folder", json_true())))
            return false;
    return true;
}

snug_strings panel_input_paths(pool *memory, const panel *rows, snug_strings others) {
    const char **paths = POOL_ARRAY(memory, const char *, others.count + rows->input_count);
    if (!paths)
        return (snug_strings){0};
    for (size_t i = 0; i < others.count; i++)
        paths[i] = others.items[i];
    for (size_t i = 0; i < rows->input_count; i++)
        paths[others.count + i] = rows->inputs[i].path;
    return (snug_strings){paths, others.count + rows->input_count};
}
