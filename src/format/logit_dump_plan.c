/* A dump that a capture plan lists: a file of BF16 logits for each rank. */
#include "format/logit_dump_kinds.h"

#include "base/result.h"
#include "base/text.h"

#include <inttypes.h>
#include <sys/stat.h>

bool dump_is_plan(const char *path) {
    char start[256] = {0};
    return file_peek(path, start, sizeof start - 1) && *string_skip_blanks(start) == '{';
}

static int64_t integer_at(const json_t *object, const char *path) {
    const json_t *value = result_get(object, path);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

/* Rows of one rank lie end to end, so their total tells whether each has T positions or T - 1. */
static bool place_rank(logit_dump *dump, const json_t *planned_rows, const json_t *entry, const json_t **planned_of) {
    snug_context *context = dump->memory.context;
    const char *written = snug_result_string(entry, "path");
    int64_t rank = integer_at(entry, "rank"), positions = integer_at(entry, "shape.0"), tokens = 0, rows = 0;
    if (!written || rank < 0 || positions < 0 || positions > INT32_MAX)
        return fail(context, "%s: each of bf16_files needs a path, a rank and a shape", dump->path);
    if (integer_at(entry, "shape.1") != dump->vocabulary)
        return fail(context,
                    "%s has %" PRId64 " logits a position and the rows a vocabulary of %" PRId64
                    ": the tokenizers differ",
                    written, integer_at(entry, "shape.1"), dump->vocabulary);
    for (size_t i = 0; i < json_array_size(planned_rows); i++) {
        const json_t *row = json_array_get(planned_rows, i);
        rows += integer_at(row, "bf16_rank") == rank;
        tokens += integer_at(row, "bf16_rank") == rank ? MAX(0, MIN(integer_at(row, "token_count"), INT32_MAX)) : 0;
    }
    if (positions != tokens && positions != tokens - rows)
        return fail(context,
                    "%s has %" PRId64 " positions for %" PRId64 " rows of %" PRId64
                    " tokens in all: neither T nor T-1 a row",
                    written, positions, rows, tokens);
    const char *path = file_named_by_plan(&dump->memory, dump->path, written);
    struct stat status;
    if (!path || stat(path, &status) != 0)
        return fail(context, "%s names %s, which is not beside it or in a folder above", dump->path, written);
    if (status.st_size != positions * dump->vocabulary * 2)
        return fail(context, "%s is %s: it has %" PRId64 " bytes, and its shape takes %" PRId64, path,
                    status.st_size < positions * dump->vocabulary * 2 ? "short" : "too long", (int64_t)status.st_size,
                    positions * dump->vocabulary * 2);
    for (size_t i = 0; i < dump->row_count; i++) {
        dump_row *row = &dump->rows[i];
        if (integer_at(planned_of[i], "bf16_rank") != rank)
            continue;
        int64_t first = integer_at(planned_of[i], "bf16_rank_offset");
        row->positions = row->tokens.length - (positions != tokens);
        if (first < 0 || first > positions - row->positions)
            return fail(context, "%s: row %s lies outside %s", dump->path, row->id, written);
        row->path = path;
        row->offset = first * dump->vocabulary * 2;
        row->type = GGML_TYPE_BF16;
    }
    return dump_add_file(dump, path, snug_result_string(entry, "sha256"));
}

/* By their tokens' hashes, so that the panel may hold any of the plan's rows. */
static bool match_rows(logit_dump *dump, const json_t *planned_rows, const json_t **planned_of) {
    json_t *by_hash = json_object();
    for (size_t i = 0; i < json_array_size(planned_rows); i++)
        json_object_set(by_hash, snug_result_string(json_array_get(planned_rows, i), "token_ids_sha256"),
                        json_array_get(planned_rows, i));
    bool ok = true;
    for (size_t i = 0; ok && i < dump->row_count; i++)
        ok = (planned_of[i] = json_object_get(by_hash, dump->rows[i].token_hash->hex)) ||
             fail(dump->memory.context, "%s has no row with the tokens of row %s: the panels differ", dump->path,
                  dump->rows[i].id);
    json_decref(by_hash);
    return ok;
}

bool dump_read_plan(logit_dump *dump) {
    snug_context *context = dump->memory.context;
    json_t *plan = dump_load_json(dump, dump->path);
    const json_t *files = json_object_get(plan, "bf16_files"), *rows = json_object_get(plan, "rows");
    const json_t **planned_of = POOL_ARRAY(&dump->memory, const json_t *, dump->row_count);
    bool ok =
        plan && planned_of &&
        (json_array_size(files) > 0 ||
         fail(context, "%s lists no bf16_files, so it holds no logits; a panel goes after --panel", dump->path)) &&
        match_rows(dump, rows, planned_of) && dump_add_file(dump, dump->path, NULL);
    for (size_t i = 0; ok && i < json_array_size(files); i++)
        ok = place_rank(dump, rows, json_array_get(files, i), planned_of);
    for (size_t i = 0; ok && i < dump->row_count; i++)
        ok = dump->rows[i].path || fail(context, "%s lists no file for row %s", dump->path, dump->rows[i].id);
    json_decref(plan);
    return ok;
}
