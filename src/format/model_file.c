/* Parsing GGUF headers. Every count and length is checked against the bytes that remain before it is used. */
#include "format/model_file.h"

#include "base/size.h"
#include "format/model_layout.h"
#include "format/model_start.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    snug_context *context;
    model_file *model;
    const uint8_t *start, *at, *end;
    uint64_t wanted; /* the length that would have let it go on, once the bytes have run out */
} parser;

static const uint8_t *take(parser *in, uint64_t count, uint64_t size) {
    uint64_t bytes = 0;
    bool is_plausible = size_multiply(count, size, &bytes) && bytes <= MODEL_MAX_HEADER_BYTES;
    if (!is_plausible || bytes > (uint64_t)(in->end - in->at)) {
        in->wanted = is_plausible ? in->at - in->start + bytes : 0;
        return fail_null(in->context, "the header is cut short, damaged or over 1 GiB; download the file again");
    }
    in->at += bytes;
    return in->at - bytes;
}

static bool take_integer(parser *in, size_t size, uint64_t *value) {
    const uint8_t *bytes = take(in, 1, size);
    *value = 0;
    if (bytes)
        memcpy(value, bytes, size);
    return bytes;
}

static const char *take_name(parser *in, uint64_t limit) {
    uint64_t length = 0;
    const uint8_t *bytes = take_integer(in, 8, &length) ? take(in, length, 1) : NULL;
    if (!bytes)
        return NULL;
    if (length == 0 || length > limit || memchr(bytes, 0, length))
        return fail_null(in->context, "a name in the header is empty, damaged or over %" PRIu64 " bytes", limit);
    return pool_string(&in->model->memory, (const char *)bytes, length);
}

static bool take_elements(parser *in, const model_entry *entry) {
    static const uint8_t sizes[GGUF_TYPE_COUNT] = {
        [GGUF_TYPE_UINT8] = 1,  [GGUF_TYPE_INT8] = 1,   [GGUF_TYPE_BOOL] = 1,    [GGUF_TYPE_UINT16] = 2,
        [GGUF_TYPE_INT16] = 2,  [GGUF_TYPE_UINT32] = 4, [GGUF_TYPE_INT32] = 4,   [GGUF_TYPE_FLOAT32] = 4,
        [GGUF_TYPE_UINT64] = 8, [GGUF_TYPE_INT64] = 8,  [GGUF_TYPE_FLOAT64] = 8,
    };
    if (entry->type != GGUF_TYPE_STRING)
        return take(in, entry->count, sizes[entry->type]);
    for (uint64_t i = 0, length = 0; i < entry->count; i++)
        if (!take_integer(in, 8, &length) || !take(in, length, 1))
            return false;
    return true;
}

static bool take_entry(parser *in, model_entry *entry) {
    uint64_t type = 0;
    *entry = (model_entry){.key = take_name(in, 1024), .count = 1};
    if (!entry->key || !take_integer(in, 4, &type))
        return false;
    entry->is_array = type == GGUF_TYPE_ARRAY;
    if (entry->is_array && !(take_integer(in, 4, &type) && take_integer(in, 8, &entry->count)))
        return false;
    if (type >= GGUF_TYPE_COUNT || type == GGUF_TYPE_ARRAY)
        return fail(in->context, "the key %s has a value of unknown type %" PRIu64, entry->key, type);
    entry->type = type;
    entry->elements = in->at;
    bool ok = take_elements(in, entry);
    entry->element_bytes = in->at - entry->elements;
    return ok;
}

static bool take_tensor(parser *in, model_tensor *tensor, uint64_t *offset) {
    uint64_t dimensions = 0, type = 0, elements = 1;
    *tensor = (model_tensor){.name = take_name(in, GGML_MAX_NAME - 1), .shape = {1, 1, 1, 1}};
    if (!tensor->name || !take_integer(in, 4, &dimensions))
        return false;
    if (dimensions > 4)
        return fail(in->context, "tensor %s has %" PRIu64 " dimensions", tensor->name, dimensions);
    tensor->dimensions = (int)dimensions;
    for (uint64_t i = 0, extent = 0; i < dimensions; i++) {
        if (!take_integer(in, 8, &extent))
            return false;
        if (extent == 0 || !size_multiply(elements, extent, &elements) || elements > UINT64_C(1) << 40)
            return fail(in->context, "tensor %s is empty or has over 2^40 weights", tensor->name);
        tensor->shape[i] = (int64_t)extent;
    }
    if (!take_integer(in, 4, &type) || !take_integer(in, 8, offset))
        return false;
    if (!tensor_type_find((int64_t)type, &tensor->type))
        return fail(in->context, "tensor %s has the unknown type %" PRIu64, tensor->name, type);
    if (tensor->shape[0] % tensor->type.block)
        return fail(in->context, "the rows of tensor %s are not whole blocks of %s", tensor->name, tensor->type.name);
    tensor->bytes = model_tensor_bytes_as(tensor, &tensor->type);
    return true;
}

static bool take_preamble(parser *in, uint64_t *tensors, uint64_t *entries) {
    uint64_t version = 0;
    if (in->end - in->at < 4 || memcmp(in->at, GGUF_MAGIC, 4) != 0)
        return fail(in->context, "not a GGUF file");
    in->at += 4;
    if (!take_integer(in, 4, &version) || !take_integer(in, 8, tensors) || !take_integer(in, 8, entries))
        return false;
    if (version != 2 && version != 3)
        return fail(in->context, "snug reads little-endian GGUF of versions 2 and 3, and this is neither");
    if (*tensors > MODEL_MAX_TENSORS - in->model->tensor_count || *entries > MODEL_MAX_ENTRIES)
        return fail(in->context, "past the limit of %d tensors and %d keys", MODEL_MAX_TENSORS, MODEL_MAX_ENTRIES);
    return true;
}

static int compare_entries(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* `keys` receives this part's metadata alone. */
static bool take_metadata(parser *in, uint64_t count, model_file *keys) {
    keys->entries = POOL_ARRAY(&in->model->memory, model_entry, count);
    const char **sorted = POOL_ARRAY(&in->model->memory, const char *, count);
    if (!keys->entries || !sorted)
        return false;
    for (; keys->entry_count < count; keys->entry_count++) {
        if (!take_entry(in, &keys->entries[keys->entry_count]))
            return false;
        sorted[keys->entry_count] = keys->entries[keys->entry_count].key;
    }
    qsort(sorted, count, sizeof *sorted, compare_entries);
    for (uint64_t i = 1; i < count; i++)
        if (strcmp(sorted[i - 1], sorted[i]) == 0)
            return fail(in->context, "the key %s appears twice", sorted[i]);
    const model_entry *alignment = model_find_entry(keys, GGUF_KEY_GENERAL_ALIGNMENT);
    keys->alignment = model_integer(keys, GGUF_KEY_GENERAL_ALIGNMENT, GGUF_DEFAULT_ALIGNMENT);
    if ((alignment && (alignment->type != GGUF_TYPE_UINT32 || alignment->is_array)) || keys->alignment < 8 ||
        keys->alignment > 1 << 20 || keys->alignment & (keys->alignment - 1))
        return fail(in->context, "general.alignment is not a power of two between 8 and 2^20");
    return true;
}

static bool take_tensors(parser *in, uint64_t count, int64_t alignment, uint64_t *data_bytes) {
    model_file *model = in->model;
    *data_bytes = 0;
    for (uint64_t i = 0, offset = 0; i < count; i++) {
        model->tensors = pool_grow(&model->memory, model->tensors, model->tensor_count, sizeof *model->tensors);
        if (!model->tensors || !take_tensor(in, &model->tensors[model->tensor_count], &offset))
            return false;
        const model_tensor *tensor = &model->tensors[model->tensor_count++];
        if (offset != *data_bytes)
            return fail(in->context, "tensor %s does not start where the one before it ends", tensor->name);
        *data_bytes += round_up((int64_t)tensor->bytes, alignment);
    }
    return true;
}

static bool locate_data(parser *in, const mapped_file *file, size_t first, uint64_t offset, int64_t alignment) {
    for (size_t i = first; i < in->model->tensor_count; i++) {
        model_tensor *tensor = &in->model->tensors[i];
        if (!tensor->type.standard && !tensor_type_is_decodable(tensor->type.id))
            return fail(in->context, "tensor %s has ik_llama.cpp's type %s, whose weights snug cannot read",
                        tensor->name, tensor->type.name);
        if (offset + tensor->bytes > file->size)
            return fail(in->context, "the file is truncated in tensor %s; download it again", tensor->name);
        tensor->data = file->bytes + offset;
        offset += round_up((int64_t)tensor->bytes, alignment);
    }
    return true;
}

static bool take_header(parser *in, model_file *keys, uint64_t *data_bytes) {
    uint64_t tensors = 0, entries = 0;
    if (!take_preamble(in, &tensors, &entries) || !take_metadata(in, entries, keys) ||
        !take_tensors(in, tensors, (int64_t)keys->alignment, data_bytes))
        return false;
    keys->header_bytes = round_up(in->at - in->start, (int64_t)keys->alignment);
    return true;
}

bool model_header_length(snug_context *context, const uint8_t *bytes, uint64_t size, uint64_t *length) {
    model_file model = {.memory = {.context = context}}, keys = {0};
    parser in = {context, &model, bytes, bytes, .end = bytes + MIN(size, MODEL_MAX_HEADER_BYTES)};
    bool ok = take_header(&in, &keys, &(uint64_t){0});
    bool is_cut = in.wanted && in.wanted <= MODEL_MAX_HEADER_BYTES;
    if (is_cut)
        context_forget_error(context);
    *length = ok ? keys.header_bytes : in.wanted;
    pool_free(&model.memory);
    return ok || is_cut;
}

static bool parse_part(snug_context *context, model_file *model, size_t part, model_extent extent, model_file *keys) {
    const mapped_file *file = &model->parts[part];
    if (!file->size)
        return fail(context, "the file is empty");
    parser in = {context, model, file->bytes, file->bytes,
                 .end = file->bytes + MIN(file->size, MODEL_MAX_HEADER_BYTES)};
    uint64_t data_bytes = 0;
    size_t first = model->tensor_count;
    if (!take_header(&in, keys, &data_bytes))
        return false;
    model->bytes += keys->header_bytes + data_bytes;
    return extent == MODEL_HEADER_ONLY || locate_data(&in, file, first, keys->header_bytes, (int64_t)keys->alignment);
}

static void take_keys(model_file *model, const model_file *keys) {
    model->entries = keys->entries;
    model->entry_count = keys->entry_count;
    model->alignment = keys->alignment;
    model->header_bytes = keys->header_bytes;
}

static bool read_part(snug_context *context, model_file *model, size_t part, model_extent extent) {
    model_file keys = {0};
    if (!file_map(context, model->paths[part], &model->parts[part]))
        return false;
    if (!parse_part(context, model, part, extent, &keys))
        return fail_within(context, "%s", model->paths[part]);
    int64_t parts = model_integer(&keys, "split.count", 1), number = model_integer(&keys, "split.no", 0);
    if (parts <= 1 && model->part_count > 1)
        return fail(context, "%s is a whole model, though named as a part; rename it", model->paths[part]);
    if (MAX(parts, 1) != (int64_t)model->part_count || number != (int64_t)part)
        return fail(context,
                    "%s is part %" PRId64 " of %" PRId64 ", but its name must then end in -%05" PRId64 "-of-%05" PRId64
                    ".gguf",
                    model->paths[part], number + 1, parts, number + 1, parts);
    if (part == 0)
        take_keys(model, &keys);
    return true;
}

/* NAME-00002-of-00005.gguf is one of five parts. */
static const char PART_ENDING[] = "-#####-of-#####.gguf";

static bool is_named_as_part(const char *path) {
    size_t suffix = strlen(PART_ENDING), length = strlen(path);
    bool split = length > suffix;
    for (size_t i = 0; split && i < suffix; i++) {
        char character = path[length - suffix + i];
        split = PART_ENDING[i] == '#' ? character >= '0' && character <= '9' : character == PART_ENDING[i];
    }
    return split;
}

char *model_first_part_path(pool *memory, const char *path) {
    static const char FIRST[] = "-00001";
    char *first = pool_format(memory, "%s", path);
    if (first && is_named_as_part(path))
        memcpy(first + strlen(path) - strlen(PART_ENDING), FIRST, sizeof FIRST - 1);
    return first;
}

const char **model_part_paths(pool *memory, const char *path, size_t *part_count) {
    size_t suffix = strlen(PART_ENDING), length = strlen(path);
    bool split = is_named_as_part(path);
    size_t count = split ? strtoul(path + length - 10, NULL, 10) : 1;
    if (count == 0 || count > MODEL_MAX_PARTS)
        return fail_null(memory->context, "%s: a model has 1 to %d parts", path, MODEL_MAX_PARTS);
    const char **paths = POOL_ARRAY(memory, const char *, count);
    for (size_t i = 0; paths && i < count; i++)
        paths[i] = split ? pool_format(memory, "%.*s-%05zu-of-%05zu.gguf", (int)(length - suffix), path, i + 1, count)
                         : pool_string(memory, path, length);
    *part_count = count;
    return memory->failed ? NULL : paths;
}

static bool name_parts(model_file *model, const char *path) {
    size_t count = 0;
    if (!(model->paths = model_part_paths(&model->memory, path, &count)) ||
        !(model->parts = POOL_ARRAY(&model->memory, mapped_file, count)))
        return false;
    model->part_count = count;
    return true;
}

static int compare_tensors(const void *a, const void *b) {
    return strcmp((*(const model_tensor *const *)a)->name, (*(const model_tensor *const *)b)->name);
}

static bool index_tensors(snug_context *context, model_file *model) {
    model->by_name = POOL_ARRAY(&model->memory, const model_tensor *, model->tensor_count);
    if (!model->by_name)
        return false;
    for (size_t i = 0; i < model->tensor_count; i++)
        model->by_name[i] = &model->tensors[i];
    qsort(model->by_name, model->tensor_count, sizeof(const model_tensor *), compare_tensors);
    for (size_t i = 1; i < model->tensor_count; i++)
        if (compare_tensors(&model->by_name[i - 1], &model->by_name[i]) == 0)
            return fail(context, "%s: tensor %s appears twice", model->paths[0], model->by_name[i]->name);
    return true;
}

bool model_open(snug_context *context, const char *path, model_extent extent, model_file *model) {
    *model = (model_file){.memory = {.context = context}};
    if (!name_parts(model, path))
        return false;
    for (size_t part = 0; part < model->part_count; part++)
        if (!read_part(context, model, part, extent))
            return false;
    model_part_grouped_tensors(model);
    model->runtime = tensors_runtime(model->tensors, model->tensor_count);
    return index_tensors(context, model);
}

bool model_open_part(snug_context *context, const char *path, model_file *part) {
    model_file keys = {0};
    *part = (model_file){.memory = {.context = context}};
    part->paths = POOL_ARRAY(&part->memory, const char *, 1);
    part->parts = POOL_ARRAY(&part->memory, mapped_file, 1);
    if (part->memory.failed || !(part->paths[0] = pool_format(&part->memory, "%s", path)))
        return false;
    part->part_count = 1;
    if (!file_map(context, path, part->parts) || !parse_part(context, part, 0, MODEL_WITH_DATA, &keys))
        return fail_within(context, "%s", path);
    take_keys(part, &keys);
    return index_tensors(context, part);
}

void model_close(model_file *model) {
    for (size_t part = 0; part < model->part_count; part++)
        file_unmap(&model->parts[part]);
    pool_free(&model->memory);
    *model = (model_file){0};
}

bool model_has_magic(const char *path) {
    char start[4];
    return file_peek(path, start, sizeof start) == sizeof start && memcmp(start, GGUF_MAGIC, sizeof start) == 0;
}
