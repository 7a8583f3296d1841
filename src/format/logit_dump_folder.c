/* Dumps with a numbered file for each row. */
#include "format/logit_dump_kinds.h"

#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* PREFIX, a number, then SUFFIX; without `keys`, "-ROW_ID" stands before the suffix. */
typedef struct {
    const char *subfolder, *prefix, *suffix;
    const char *keys[2];
    bool hidden;
} layout;

static const layout LAYOUTS[] = {
    {"", "", ".bf16", {NULL}, false},
    {"", "logits_", ".safetensors", {"logits", "log_probs"}, false},
    {"", "row_", ".safetensors", {"logits", "log_probs"}, false},
    {"", "hidden_", ".safetensors", {"hidden_states", "hidden_states"}, true},
    {"/capture", "hidden_", ".safetensors", {"hidden_states", "hidden_states"}, true},
};

typedef struct {
    int64_t number;
    const char *stem; /* the path without the suffix */
    const char *row_id;
} numbered_file;

typedef struct {
    const layout *kind;
    const char *folder;
    numbered_file *files;
    size_t count;
    const json_t *ranges; /* [first, end) of the positions in each file, or NULL */
} listing;

static bool add_if_matching(pool *memory, const char *name, listing *found) {
    const layout *kind = found->kind;
    size_t start = strlen(kind->prefix), suffix = strlen(kind->suffix), length = strlen(name);
    if (length <= start + suffix || !string_ends_with(name, kind->suffix))
        return true;
    size_t digits = strspn(name + start, "0123456789"), end = start + digits;
    if (digits == 0 || digits > 12 || (kind->keys[0] ? end != length - suffix : name[end] != '-'))
        return true;
    const char *stem = pool_format(memory, "%s/%.*s", found->folder, (int)(length - suffix), name);
    if (!stem || !(found->files = pool_grow(memory, found->files, found->count, sizeof *found->files)))
        return false;
    found->files[found->count++] =
        (numbered_file){strtoll(name + start, NULL, 10), stem, kind->keys[0] ? NULL : file_base_name(stem) + end + 1};
    return true;
}

static int by_number(const void *a, const void *b) {
    const numbered_file *x = a, *y = b;
    return x->number != y->number ? (x->number > y->number) - (x->number < y->number) : strcmp(x->stem, y->stem);
}

/* The files of the first layout that has any, in order. */
static bool list_files(pool *memory, const char *path, listing *found) {
    for (const layout *kind = LAYOUTS; kind < LAYOUTS + COUNT_OF(LAYOUTS); kind++) {
        *found = (listing){kind, pool_format(memory, "%s%s", path, kind->subfolder), NULL, 0, NULL};
        snug_strings paths = found->folder ? list_entries(memory, found->folder, kind->prefix) : (snug_strings){0};
        for (size_t i = 0; i < paths.count; i++)
            if (!add_if_matching(memory, file_base_name(paths.items[i]), found))
                return false;
        if (found->count > 0 && !memory->failed) {
            qsort(found->files, found->count, sizeof *found->files, by_number);
            return true;
        }
    }
    return false;
}

bool dump_is_folder(snug_context *context, const char *path) {
    pool memory = {.context = context};
    listing found;
    bool is_dump = list_files(&memory, path, &found);
    pool_free(&memory);
    return is_dump;
}

static bool refuse_other_tokens(const logit_dump *dump, const char *path, const dump_row *row) {
    return fail(dump->memory.context, "%s does not hold the tokens of row %s: the panels differ", path, row->id);
}

/* A label for each position: the next token, with anything at the end of a row; or else the position's own. */
static bool check_labels(logit_dump *dump, const char *path, const dump_row *row) {
    mapped_file file;
    if (!file_map(dump->memory.context, path, &file))
        return false;
    size_t scored = (row->tokens.length - 1) * sizeof(int32_t);
    bool counted = file.size == row->positions * sizeof(int32_t);
    bool same = counted && (memcmp(file.bytes, row->tokens.tokens + 1, scored) == 0 ||
                            memcmp(file.bytes, row->tokens.tokens, file.size) == 0);
    uint64_t labels = file.size / sizeof(int32_t);
    file_unmap(&file);
    if (!counted)
        return fail(dump->memory.context,
                    "%s has %" PRIu64 " labels for %" PRId64 " positions: one of the files is short", path, labels,
                    row->positions);
    return same || refuse_other_tokens(dump, path, row);
}

static bool count_headerless(const logit_dump *dump, dump_row *row, int64_t values) {
    int64_t length = row->tokens.length;
    row->positions = values / dump->vocabulary;
    if (values % dump->vocabulary == 0 && (row->positions == length || row->positions == length - 1))
        return true;
    if (values > 0 && values % length == 0 && values % (length - 1) == 0)
        return fail(dump->memory.context,
                    "%s holds T = %" PRId64 " positions of %" PRId64 " logits or T-1 of %" PRId64
                    ", which cannot be told apart; the rows' vocabulary is %" PRId64,
                    row->path, length, values / length, values / (length - 1), dump->vocabulary);
    return fail(dump->memory.context,
                "%s is %s for row %s: %" PRId64 " values, where T-1 = %" PRId64 " or T positions of %" PRId64
                " logits are needed",
                row->path, row->positions < length ? "short" : "too long", row->id, values, length - 1,
                dump->vocabulary);
}

static bool read_headerless(logit_dump *dump, const numbered_file *file, dump_row *row) {
    const char *labels = pool_format(&dump->memory, "%s.labels.i32", file->stem);
    const char *receipt_path = pool_format(&dump->memory, "%s.json", file->stem);
    struct stat status;
    if (!labels || !receipt_path || stat(row->path, &status) != 0)
        return fail(dump->memory.context, "cannot read %s", row->path);
    row->type = GGML_TYPE_BF16;
    json_t *receipt = NULL;
    bool ok = count_headerless(dump, row, status.st_size / 2) &&
              (!file_exists(labels) || check_labels(dump, labels, row)) &&
              (!file_exists(receipt_path) || (receipt = dump_load_json(dump, receipt_path))) &&
              dump_add_file(dump, row->path, snug_result_string(receipt, "logits.sha256"));
    json_decref(receipt);
    return ok;
}

/* [positions, columns], with any number of leading ones. */
static bool read_matrix_shape(const safetensors_file *file, const safetensors_tensor *tensor, int *type, int64_t *rows,
                              int64_t *columns) {
    if ((*type = safetensors_ggml_type(tensor)) < 0)
        return fail(file->memory.context, "%s: %s is %s, not F32, F16 or BF16", file->path, tensor->name,
                    tensor->type_name);
    *rows = tensor->shape[MAX(0, tensor->dimensions - 2)];
    *columns = tensor->shape[MAX(0, tensor->dimensions - 1)];
    return (tensor->dimensions >= 2 && tensor->elements > 0 && tensor->elements == (uint64_t)(*rows * *columns)) ||
           fail(file->memory.context, "%s: %s is not one matrix", file->path, tensor->name);
}

static bool read_tensor(logit_dump *dump, const layout *kind, const safetensors_file *file, dump_row *row) {
    snug_context *context = dump->memory.context;
    const safetensors_tensor *tensor = safetensors_find(file, kind->keys[0]);
    if (!tensor && !(tensor = safetensors_find(file, kind->keys[1])))
        return fail(context, "%s has no tensor '%s'", row->path, kind->keys[0]);
    int64_t columns = 0;
    if (!read_matrix_shape(file, tensor, &row->type, &row->positions, &columns))
        return false;
    row->offset = tensor->data - file->mapped.bytes;
    return columns == dump->columns ||
           fail(context, "%s has %" PRId64 " values a position, and %s %" PRId64 "%s", row->path, columns,
                kind->hidden ? "its head takes" : "the rows a vocabulary of", dump->columns,
                kind->hidden ? "" : ": the tokenizers differ");
}

static bool place_positions(const logit_dump *dump, const listing *found, dump_row *row) {
    snug_context *context = dump->memory.context;
    const json_t *range = json_array_get(found->ranges, row - dump->rows);
    const json_t *first = json_array_get(range, 0), *end = json_array_get(range, 1);
    int64_t length = row->tokens.length;
    row->first = json_integer_value(first);
    if (found->ranges && (!json_is_integer(first) || row->first < 0 || row->first > MAX_ROW_LENGTH ||
                          json_integer_value(end) != row->first + row->positions))
        return fail(context, "%s has %" PRId64 " positions, which is not its range in meta.json", row->path,
                    row->positions);
    int64_t reached = row->first + row->positions;
    return reached == length || reached == length - 1 ||
           fail(context, "%s %s %" PRId64 " positions, and row %s has %" PRId64 " tokens: %sthe panels differ",
                row->path, row->first ? "ends after" : "has", reached, row->id, length,
                reached < length ? "the dump is short, or " : "");
}

/* The fidelity suite keeps each row's tokens as a JSON array. */
static bool check_listed_tokens(logit_dump *dump, const listing *found, int64_t number, const dump_row *row) {
    const char *path =
        pool_format(&dump->memory, "%s/../panel/tokens/context-%04" PRId64 ".json", found->folder, number);
    if (!path || !found->kind->hidden || !file_exists(path))
        return path;
    json_t *tokens = dump_load_json(dump, path);
    bool same = (int64_t)json_array_size(tokens) == row->tokens.length;
    for (int64_t i = 0; same && i < row->tokens.length; i++)
        same = json_integer_value(json_array_get(tokens, i)) == row->tokens.tokens[i];
    json_decref(tokens);
    return same || refuse_other_tokens(dump, path, row);
}

static bool read_row(logit_dump *dump, const listing *found, const numbered_file *file, dump_row *row) {
    if (!(row->path = pool_format(&dump->memory, "%s%s", file->stem, found->kind->suffix)))
        return false;
    if (file->row_id)
        return read_headerless(dump, file, row);
    safetensors_file opened;
    bool ok = safetensors_open(dump->memory.context, row->path, &opened) &&
              read_tensor(dump, found->kind, &opened, row) && place_positions(dump, found, row);
    safetensors_close(&opened);
    return ok && check_listed_tokens(dump, found, file->number, row) && dump_add_file(dump, row->path, NULL);
}

static bool read_head(logit_dump *dump, const char *folder) {
    static const char *const PLACES[] = {"head", "../head", "lm-head", "../lm-head"};
    snug_context *context = dump->memory.context;
    const char *path = NULL;
    for (size_t i = 0; i < COUNT_OF(PLACES) && !(path && file_exists(path)); i++)
        path = pool_format(&dump->memory, "%s/%s/weight.safetensors", folder, PLACES[i]);
    if (!path || !file_exists(path))
        return fail(context, "%s holds hidden states, but no head/weight.safetensors is in it or beside it", folder);
    if (!safetensors_open(context, path, &dump->head_file))
        return false;
    if (dump->head_file.tensor_count != 1)
        return fail(context, "%s must hold one tensor, the head's weight", path);
    const safetensors_tensor *weight = dump->head_file.tensors;
    int type = 0;
    int64_t rows = 0;
    if (!read_matrix_shape(&dump->head_file, weight, &type, &rows, &dump->columns))
        return false;
    if (rows != dump->vocabulary)
        return fail(context,
                    "%s has %" PRId64 " tokens and the rows a vocabulary of %" PRId64 ": the tokenizers differ", path,
                    rows, dump->vocabulary);
    const uint8_t *aligned =
        (uintptr_t)weight->data % 4 ? pool_copy(&dump->memory, weight->data, weight->bytes) : weight->data;
    dump->head =
        (model_tensor){weight->name, tensor_type_of(type), 2, {dump->columns, rows, 1, 1}, weight->bytes, aligned};
    return aligned && dump_add_file(dump, path, NULL);
}

/* Files that name their rows are found by name; the others are the panel's rows in order. */
static const numbered_file *file_of(const logit_dump *dump, const listing *found, size_t index) {
    snug_context *context = dump->memory.context;
    if (found->kind->keys[0]) {
        int64_t expected = MIN(found->files[0].number, 1) + (int64_t)index;
        if (found->count != dump->row_count)
            return fail_null(context, "%s has %zu files for %zu rows: %sthe panels differ", dump->path, found->count,
                             dump->row_count, found->count < dump->row_count ? "the dump is short, or " : "");
        return found->files[index].number == expected
                   ? &found->files[index]
                   : fail_null(context, "%s lacks file number %" PRId64 ", or has another twice", dump->path, expected);
    }
    for (size_t step = 0; step < found->count; step++)
        if (strcmp(found->files[(index + step) % found->count].row_id, dump->rows[index].id) == 0)
            return &found->files[(index + step) % found->count];
    return fail_null(context, "%s has no file for row %s: the dump is short, or the panels differ", dump->path,
                     dump->rows[index].id);
}

static bool read_rows(logit_dump *dump, const listing *found) {
    snug_context *context = dump->memory.context;
    for (size_t i = 0; i < dump->row_count; i++) {
        const dump_row *first = dump->rows;
        dump_row *row = &dump->rows[i];
        const numbered_file *file = file_of(dump, found, i);
        if (!file || !read_row(dump, found, file, row) ||
            !context_progress(context, "reading a dump", (double)(i + 1) / (double)dump->row_count))
            return false;
        if (!found->ranges && row->tokens.length - row->positions != first->tokens.length - first->positions)
            return fail(context,
                        "of %s and %s, one has T positions and one T-1: a short file cannot be told apart from "
                        "a shifted one",
                        first->path, row->path);
    }
    return true;
}

/* exllamav3's qbench keeps only the scored range of each row. A dump of whole rows has the same hash without the list.
 */
static bool read_ranged_rows(logit_dump *dump, listing *found) {
    const char *path = pool_format(&dump->memory, "%s/meta.json", found->folder);
    json_t *meta = NULL;
    if (!path ||
        (strcmp(found->kind->prefix, "row_") == 0 && file_exists(path) && !(meta = dump_load_json(dump, path))))
        return false;
    found->ranges = json_object_get(meta, "ranges");
    bool ok = read_rows(dump, found), holds_tails = false;
    for (size_t i = 0; ok && i < dump->row_count; i++)
        holds_tails |= dump->rows[i].first > 0;
    json_decref(meta);
    return ok && (!holds_tails || dump_add_file(dump, path, NULL));
}

bool dump_read_folder(logit_dump *dump) {
    listing found;
    if (!list_files(&dump->memory, dump->path, &found))
        return fail(dump->memory.context, "%s holds no dump of logits", dump->path);
    return (!found.kind->hidden || read_head(dump, found.folder)) && read_ranged_rows(dump, &found);
}
