/* llama.cpp's buffers, and the log lines that give their sizes. */
#pragma once

#include "base/text.h"
#include "engine/serving.h"

#define MEBIBYTE (UINT64_C(1) << 20)

typedef enum {
    BUFFER_MODEL,
    BUFFER_KV,
    BUFFER_RECURRENT, /* any state of a fixed size for each slot */
    BUFFER_COMPUTE,
    BUFFER_OUTPUT,
    BUFFER_OTHER, /* an adapter's, or of a kind that snug does not know */
    BUFFER_KINDS
} buffer_kind;

typedef struct {
    buffer_kind kind;
    char name[DEVICE_NAME_SIZE + 8]; /* as logged: CPU_Mapped, CUDA0, CUDA_Host */
    uint64_t bytes;
    bool estimated;
} engine_buffer;

typedef struct {
    engine_buffer items[BUFFER_KINDS * (MAX_DEVICES + 4)];
    size_t count;
    bool is_overfull; /* so its sizes are wrong */
} buffer_list;

/* NULL if there is none. */
const engine_buffer *buffer_find(const buffer_list *list, buffer_kind kind, const char *name);
/* The same, but it adds an empty one. A full list gives its last, and is then overfull. */
engine_buffer *buffer_named(buffer_list *list, buffer_kind kind, const char *name);
enum { DEVICE_UNKNOWN = -1 };
/* DEVICE_CPU for any that is in RAM; DEVICE_UNKNOWN for a name that is of no one device in use. */
int buffer_device(const engine_buffer *buffer, const engine_serving *serving);
/* Takes a line such as "llama_kv_cache:  CUDA0 KV buffer size = 42.00 MiB", and is false for any other. */
bool buffer_parse_line(const char *line, engine_buffer *out);
/* The same, into a list. */
bool buffer_read_line(buffer_list *list, const char *line);

typedef struct {
    const char *next, *end;
    char line[512]; /* the rest of a longer one is dropped */
} log_reader;

log_reader log_read_text(const text *log);
bool log_next_line(log_reader *reader);
/* The number that follows `label` in the line, after any spaces and '='. */
bool log_number(const char *line, const char *label, double *value);
/* The word that follows it, likewise. */
bool log_word(const char *line, const char *label, char *word, size_t size);
