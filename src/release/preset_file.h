/* The files that llama-quantize writes with an importance matrix, to the byte: their sizes, and the files themselves.
 */
#pragma once

#include "base/output.h"
#include "engine/quantizer.h"
#include "format/imatrix.h"
#include "format/preset.h"

/* What llama-quantize records of the matrix in a file's header. */
typedef struct {
    const char *file;    /* as its command line gives it */
    const char *dataset; /* the first; NULL if there is none */
    uint32_t entries, chunks;
} imatrix_record;

imatrix_record imatrix_record_of(const imatrix *matrix, const char *file);

typedef struct {
    const preset *kind;
    const model_file *model;
    const quantized_tensor *tensors; /* in the file's order */
    uint64_t bytes;
} preset_file;

/* Reads only the model's header. The size does not depend on the record's counts, if they are above 0. */
bool preset_file_plan(pool *memory, const model_file *model, const preset *kind, imatrix_record record,
                      preset_file *out);
/* A tensor that cannot take its type, since the matrix has no entry for it; or NULL. */
const model_tensor *preset_file_obstacle(const preset_file *self, const imatrix *matrix);
/* Writes several presets of one model in one pass over its weights, short of the commits. A tensor is quantized once
 * for each type, however many of the files want it so. */
bool preset_files_write(const preset_file *const *presets, output_file *const *files, size_t count,
                        const imatrix *matrix, imatrix_record record);
