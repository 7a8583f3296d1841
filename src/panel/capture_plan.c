#include "panel/capture_plan.h"

#include "base/limited_json.h"
#include "base/output.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    pool memory;
    json_t *root;
    mapped_file ids;
    panel_input inputs[2];
} plan_reader;

/* What a plan leaves out is not checked. */
static bool check_number(snug_context *context, const json_t *object, const char *key, int64_t actual) {
    const json_t *stated = json_object_get(object, key);
    return !stated || json_number_value(stated) == (double)actual ||
           fail(context, "its %s is %.0f, but should be %lld", key, json_number_value(stated), (long long)actual);
}

static bool check_layout(snug_context *context, const json_t *root) {
    const char *type = snug_result_string(root, "token_ids.dtype"),
               *order = snug_result_string(root, "token_ids.endianness");
    if (!json_is_array(json_object_get(root, "rows")) || !json_is_object(json_object_get(root, "token_ids")) ||
        !json_is_integer(json_object_get(root, "vocab_size")))
        return fail(context, "not a panel or a capture plan, which has rows, token_ids and vocab_size");
    if (json_integer_value(json_object_get(root, "schema_version")) != 1)
        return fail(context, "snug reads plans of schema_version 1");
    return ((!type || !strcmp(type, "uint32") || !strcmp(type, "int32")) && (!order || !strcmp(order, "little"))) ||
           fail(context, "its token ids must be little-endian int32 or uint32");
}

static const char *find_token_file(plan_reader *plan, const char *path) {
    const char *named = snug_result_string(plan->root, "token_ids.path");
    if (!named)
        return fail_null(plan->memory.context, "it names no file of token ids; give one with --token-ids");
    const char *found = file_named_by_plan(&plan->memory, path, named);
    return found ? found
                 : fail_null(plan->memory.context,
                             "its token ids, %s, are not beside it; give them with panel import --token-ids", named);
}

static bool map_token_file(plan_reader *plan, const char *path) {
    snug_context *context = plan->memory.context;
    const char *stated = snug_result_string(plan->root, "token_ids.sha256");
    const json_t *bytes = result_get(plan->root, "token_ids.bytes");
    if (!path || !file_map(context, path, &plan->ids))
        return false;
    if (bytes && json_number_value(bytes) != (double)plan->ids.size)
        return fail(context, "%s has %llu bytes, and the plan says %.0f", path, (unsigned long long)plan->ids.size,
                    json_number_value(bytes));
    if (plan->ids.size > PANEL_MAX_FILE_BYTES)
        return fail(context, "%s is larger than a panel of %d tokens", path, PANEL_MAX_TOKENS);
    return panel_describe_input(&plan->memory, path, &plan->inputs[1]) &&
           (!stated || strcasecmp(stated, plan->inputs[1].hash.hex) == 0 ||
            fail(context, "%s does not match the plan's token_ids.sha256", path));
}

static bool read_row(plan_reader *plan, size_t index, token_row *row, row_label *label) {
    snug_context *context = plan->memory.context;
    json_t *stored = json_array_get(json_object_get(plan->root, "rows"), index);
    json_error_t error;
    json_int_t offset = 0, count = 0, available = (json_int_t)(plan->ids.size / sizeof(int32_t));
    const char *hash = NULL;
    if (json_unpack_ex(stored, &error, 0, "{s:s, s:s, s?s, s:I, s:I, s:s}", "row_id", &label->id, "domain",
                       &label->domain, "document", &label->document, "token_offset", &offset, "token_count", &count,
                       "token_ids_sha256", &hash) != 0)
        return fail(context, "%s", error.text);
    if (offset < 0 || count < 1 || offset > available || count > available - offset)
        return fail(context, "its tokens lie outside the file of %lld token ids", (long long)available);
    *row = (token_row){(const int32_t *)plan->ids.bytes + offset, count};
    return check_number(context, stored, "index", (int64_t)index) && replies_from_json(&plan->memory, stored, label) &&
           panel_hash_tokens(context, *row, &label->token_hash) &&
           (strcasecmp(hash, label->token_hash.hex) == 0 ||
            fail(context, "its tokens do not match its token_ids_sha256"));
}

static bool read_rows(plan_reader *plan, panel *out) {
    snug_context *context = plan->memory.context;
    size_t count = json_array_size(json_object_get(plan->root, "rows"));
    token_row *rows = POOL_ARRAY(&plan->memory, token_row, count);
    row_label *labels = POOL_ARRAY(&plan->memory, row_label, count);
    if (!rows || !labels)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!read_row(plan, i, &rows[i], &labels[i]))
            return fail_within(context, "row %zu", i);
    digest tokenizer = {0};
    const char *tokenizer_hex = snug_result_string(plan->root, "tokenizer_sha256");
    if (tokenizer_hex && !digest_parse(tokenizer_hex, &tokenizer))
        return fail(context, "its tokenizer_sha256 is not a SHA-256 in lower case");
    if (!panel_from_rows(context, rows, labels, count, json_integer_value(json_object_get(plan->root, "vocab_size")),
                         &tokenizer, out))
        return false;
    out->block_tokens = MAX(json_integer_value(json_object_get(plan->root, "block_tokens")), 0);
    return true;
}

static json_t *count_domain_tokens(const panel *rows) {
    json_t *counts = json_object();
    for (size_t i = 0; i < rows->count; i++) {
        json_int_t sum = json_integer_value(json_object_get(counts, rows->labels[i].domain)) + rows->rows[i].length;
        if (json_object_set_new(counts, rows->labels[i].domain, json_integer(sum)) != 0)
            return result_finish(counts, false);
    }
    return counts;
}

static bool check_totals(snug_context *context, const json_t *root, const panel *rows) {
    json_t *counts = count_domain_tokens(rows), *stated = json_object_get(root, "domain_tokens");
    bool domains_agree = !stated || json_equal(counts, stated);
    json_decref(counts);
    return check_number(context, root, "total_rows", (int64_t)rows->count) &&
           check_number(context, root, "total_tokens", rows->tokens) &&
           (domains_agree || fail(context, "its domain_tokens do not match its rows"));
}

static bool read_plan(plan_reader *plan, const char *path, const char *content, const char *token_path, panel *out) {
    snug_context *context = plan->memory.context;
    json_error_t error;
    if (!(plan->root = limited_json_load_string(content, 0, &error)))
        return fail(context, "not a panel or a capture plan: its JSON breaks at line %d: %s", error.line, error.text);
    if (!check_layout(context, plan->root) || !panel_describe_input(&plan->memory, path, plan->inputs) ||
        !map_token_file(plan, token_path ? token_path : find_token_file(plan, path)))
        return false;
    return read_rows(plan, out) && check_totals(context, plan->root, out) &&
           panel_set_inputs(out, plan->inputs, COUNT_OF(plan->inputs));
}

static bool load(snug_context *context, const char *path, const char *token_path, bool takes_panel, panel *out) {
    *out = (panel){.memory = {.context = context}};
    plan_reader plan = {.memory = {.context = context}};
    const char *content = file_read_text(&plan.memory, path, PANEL_MAX_FILE_BYTES, NULL);
    bool ok = content != NULL;
    if (ok && (panel_text_has_magic(content) || strstr(content, "\"labels_sha256\"")))
        ok = takes_panel ? panel_parse(context, path, content, out) : fail(context, "%s is a panel already", path);
    else if (ok)
        ok = read_plan(&plan, path, content, token_path, out) || fail_within(context, "%s", path);
    json_decref(plan.root);
    file_unmap(&plan.ids);
    pool_free(&plan.memory);
    return ok;
}

bool panel_load_plan(snug_context *context, const char *path, const char *token_path, panel *out) {
    return load(context, path, token_path, false, out);
}

bool panel_load_either(snug_context *context, const char *path, panel *out) {
    return load(context, path, NULL, true, out);
}

/* As if one rank will capture every row, in order. */
static json_t *describe_rows(const panel *rows) {
    json_t *list = json_array();
    json_int_t offset = 0;
    for (size_t i = 0; i < rows->count; offset += rows->rows[i++].length) {
        const row_label *label = &rows->labels[i];
        json_t *row =
            json_pack("{s:i, s:I, s:s, s:s, s:I, s:o*, s:s, s:I, s:s, s:I}", "bf16_rank", 0, "bf16_rank_offset", offset,
                      "document", label->document, "domain", label->domain, "index", (json_int_t)i, "replies",
                      replies_to_json(label), "row_id", label->id, "token_count", (json_int_t)rows->rows[i].length,
                      "token_ids_sha256", label->token_hash.hex, "token_offset", offset);
        if (json_array_append_new(list, row) != 0)
            return result_finish(list, false);
    }
    return list;
}

static char *describe_plan(const panel *rows, const char *token_path, const digest *token_hash) {
    json_int_t tokens = rows->tokens;
    json_t *manifest = rows->input_count
                           ? json_pack("{s:o, s:s}", "path", result_text(file_base_name(rows->inputs->path)), "sha256",
                                       rows->inputs->hash.hex)
                           : json_object();
    json_t *ids = json_pack("{s:I, s:s, s:s, s:o, s:s}", "bytes", 4 * tokens, "dtype", "uint32", "endianness", "little",
                            "path", result_text(file_base_name(token_path)), "sha256", token_hash->hex);
    json_t *root =
        json_pack("{s:[], s:I, s:s, s:o, s:I, s:o, s:o, s:i, s:o, s:s*, s:I, s:I, s:I}", "bf16_files", "block_tokens",
                  (json_int_t)rows->block_tokens, "capture_output_dir", "capture-output", "domain_tokens",
                  count_domain_tokens(rows), "expected_candidate_logit_bytes", 2 * tokens * rows->vocabulary,
                  "input_manifest", manifest, "rows", describe_rows(rows), "schema_version", 1, "token_ids", ids,
                  "tokenizer_sha256", rows->tokenizer_hash.hex[0] ? rows->tokenizer_hash.hex : NULL, "total_rows",
                  (json_int_t)rows->count, "total_tokens", tokens, "vocab_size", (json_int_t)rows->vocabulary);
    char *dumped = json_dumps(root, JSON_INDENT(2));
    json_decref(root);
    return dumped;
}

bool panel_save_plan(snug_context *context, const panel *rows, const char *path, const char *token_path) {
    output_file files[2] = {0}, *ids = &files[0], *plan = &files[1];
    hasher state = {0};
    digest hash;
    bool ok = output_open(context, token_path, ids) && output_open(context, path, plan);
    for (size_t i = 0; ok && i < rows->count; i++) {
        hasher_add(&state, rows->rows[i].tokens, rows->rows[i].length * sizeof(int32_t));
        ok = output_write(ids, rows->rows[i].tokens, rows->rows[i].length * sizeof(int32_t));
    }
    ok = hasher_finish(context, &state, &hash) && ok;
    char *described = ok ? describe_plan(rows, token_path, &hash) : NULL;
    ok = (described || fail_out_of_memory(context)) && output_write(plan, described, strlen(described)) &&
         output_write(plan, "\n", 1) && output_commit_all(files, COUNT_OF(files));
    free(described);
    output_close(ids);
    output_close(plan);
    return ok;
}
