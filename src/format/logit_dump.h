/* Logits or final hidden states that other programs dumped: a capture plan with a bf16 file per rank, or a folder with
 * a file per row. None says all about itself, so each is opened against the rows that it should hold. */
#pragma once

#include "base/hash.h"
#include "format/model_file.h"
#include "format/safetensors.h"
#include "format/token_row.h"

typedef struct {
    /* Given by the caller. */
    const char *id;
    const digest *token_hash;
    token_row tokens;
    /* Found: the vectors of positions `first` to length - 2 lie one after another from `offset` on. */
    const char *path;
    uint64_t offset;
    int type; /* F32, F16 or BF16, as an enum ggml_type */
    int64_t first, positions;
} dump_row;

typedef struct {
    pool memory;
    const char *path;
    dump_row *rows;
    size_t row_count;
    int64_t vocabulary;
    int64_t columns;   /* of a vector: the vocabulary, or the width of a hidden state */
    model_tensor head; /* its data is NULL in a dump of logits */
    safetensors_file head_file;
    hasher listing;
    digest hash; /* of what sha256sum prints for the files, by their base names, in the order they are read */
    uint64_t bytes;
} logit_dump;

bool dump_is_folder(snug_context *context, const char *path);
/* Any file that starts as a JSON object does. */
bool dump_is_plan(const char *path);
/* Borrows `rows`. Call dump_close whatever the outcome. */
bool dump_open(snug_context *context, const char *path, dump_row *rows, size_t count, int64_t vocabulary,
               logit_dump *dump);
void dump_close(logit_dump *dump);
