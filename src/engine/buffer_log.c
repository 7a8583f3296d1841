#include "engine/buffer_log.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const engine_buffer *buffer_find(const buffer_list *list, buffer_kind kind, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].kind == kind && strcmp(list->items[i].name, name) == 0)
            return &list->items[i];
    return NULL;
}

engine_buffer *buffer_named(buffer_list *list, buffer_kind kind, const char *name) {
    const engine_buffer *found = buffer_find(list, kind, name);
    if (found)
        return &list->items[found - list->items];
    if (list->count < COUNT_OF(list->items)) {
        list->items[list->count] = (engine_buffer){.kind = kind};
        snprintf(list->items[list->count++].name, sizeof list->items->name, "%s", name);
    } else {
        list->is_overfull = true;
    }
    return &list->items[list->count - 1];
}

/* What follows `prefix` in `name`, or NULL. */
static const char *after_prefix(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

/* Metal has three kinds of buffer, Hexagon repacks, and CUDA once named a split by its main GPU. */
static bool is_named_after(const char *name, const char *gpu, bool is_only_gpu) {
    const char *rest = after_prefix(name, gpu);
    return rest && (!*rest || strcmp(rest, "_Mapped") == 0 || strcmp(rest, "_Private") == 0 ||
                    strcmp(rest, "-REPACK") == 0 || (is_only_gpu && strcmp(rest, "_Split") == 0));
}

/* These name a back end and no device of it. RPC's number is the remote server's own. */
static bool is_of_back_end(const char *name, const char *gpu) {
    static const char *const BACK_ENDS[][2] = {{"CUDA_Split", "CUDA"}, {"ROCm_Split", "ROCm"},  {"MUSA_Split", "MUSA"},
                                               {"SYCL_Split", "SYCL"}, {"OpenCL", "GPUOpenCL"}, {"ET", "ET"}};
    for (size_t i = 0; i < COUNT_OF(BACK_ENDS); i++)
        if (strcmp(name, BACK_ENDS[i][0]) == 0)
            return after_prefix(gpu, BACK_ENDS[i][1]);
    return after_prefix(name, "RPC") && strchr(name, '[') && after_prefix(gpu, "RPC");
}

static bool is_in_ram(const char *name) {
    return strcmp(name, "CPU") == 0 || after_prefix(name, "CPU_") || strcmp(name, "AMX") == 0 ||
           strcmp(name, "zDNN") == 0 || string_ends_with(name, "_Host") || string_ends_with(name, "_HOST");
}

int buffer_device(const engine_buffer *buffer, const engine_serving *serving) {
    bool is_only_gpu = serving->gpu_count == 1;
    for (int i = 0; i < serving->gpu_count; i++)
        if (is_named_after(buffer->name, serving->gpus[i].name, is_only_gpu) ||
            (is_only_gpu && is_of_back_end(buffer->name, serving->gpus[i].name)))
            return i + 1;
    return is_in_ram(buffer->name) ? DEVICE_CPU : DEVICE_UNKNOWN;
}

static buffer_kind kind_in(const char *line) {
    static const struct {
        const char *label;
        buffer_kind kind;
    } KINDS[] = {{" model buffer", BUFFER_MODEL},     {" KV buffer", BUFFER_KV},
                 {" RS buffer", BUFFER_RECURRENT},    {" state buffer", BUFFER_RECURRENT},
                 {" compute buffer", BUFFER_COMPUTE}, {" output buffer", BUFFER_OUTPUT}};
    for (size_t i = 0; i < COUNT_OF(KINDS); i++)
        if (strstr(line, KINDS[i].label))
            return KINDS[i].kind;
    return BUFFER_OTHER;
}

/* The name follows that of the function that logs it. Any number of words for the kind come next. */
bool buffer_parse_line(const char *line, engine_buffer *out) {
    static const char LABEL[] = " buffer size =";
    double mebibytes = 0;
    if (!log_number(line, LABEL, &mebibytes) || mebibytes < 0 || mebibytes > 1e9)
        return false;
    const char *name = line, *end = strstr(line, LABEL);
    for (const char *colon = strstr(line, ": "); colon && colon < end; colon = strstr(colon + 1, ": "))
        name = colon + 1;
    name += strspn(name, " ");
    *out = (engine_buffer){.kind = kind_in(name), .bytes = (uint64_t)llround(mebibytes * MEBIBYTE)};
    snprintf(out->name, sizeof out->name, "%.*s", (int)strcspn(name, " "), name);
    return true;
}

/* Parts of a model and its caches add up. A compute buffer is logged by each back end that shares it. */
bool buffer_read_line(buffer_list *list, const char *line) {
    engine_buffer logged;
    if (!buffer_parse_line(line, &logged))
        return false;
    engine_buffer *buffer = buffer_named(list, logged.kind, logged.name);
    bool replaces = logged.kind == BUFFER_COMPUTE || logged.kind == BUFFER_OUTPUT;
    buffer->bytes = (replaces ? 0 : buffer->bytes) + logged.bytes;
    return true;
}

log_reader log_read_text(const text *log) {
    return (log_reader){.next = log->bytes, .end = log->length ? log->bytes + log->length : log->bytes};
}

bool log_next_line(log_reader *reader) {
    if (reader->next == reader->end)
        return false;
    const char *newline = memchr(reader->next, '\n', reader->end - reader->next);
    size_t length = MIN((size_t)((newline ? newline : reader->end) - reader->next), sizeof reader->line - 1);
    memcpy(reader->line, reader->next, length);
    reader->line[length] = '\0';
    reader->next = newline ? newline + 1 : reader->end;
    return true;
}

static const char *after_label(const char *line, const char *label) {
    const char *found = strstr(line, label);
    return found ? found + strlen(label) + strspn(found + strlen(label), " \t=") : NULL;
}

bool log_number(const char *line, const char *label, double *value) {
    const char *start = after_label(line, label);
    char *end = NULL;
    double number = start ? strtod(start, &end) : 0;
    if (!start || end == start || !(fabs(number) < 1e15))
        return false;
    *value = number;
    return true;
}

bool log_word(const char *line, const char *label, char *word, size_t size) {
    const char *start = after_label(line, label);
    return start && snprintf(word, size, "%.*s", (int)strcspn(start, " ,)\r\033"), start) > 0;
}
