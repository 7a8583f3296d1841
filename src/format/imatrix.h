/* Importance matrices: for each weight matrix, the mean square of each of its inputs. Stored as a GGUF, with a count of
 * tokens for each expert, or in the older .dat layout, which has neither shapes nor experts' counts. */
#pragma once

#include "format/model_file.h"

typedef enum { IMATRIX_GGUF, IMATRIX_DAT } imatrix_format;
enum { IMATRIX_USUAL_CHUNK = 512 };

typedef struct {
    const char *name; /* of the weight */
    int64_t columns, matrices;
    float *means;   /* [matrices × columns]; ones where the count is 0, as llama-quantize reads them */
    double *counts; /* [matrices] tokens; a .dat gives only an upper bound, the same for all experts that have data */
} imatrix_entry;

typedef struct {
    pool memory;
    const char *path;
    imatrix_format format;
    imatrix_entry *entries; /* sorted by name */
    size_t count;
    const char **datasets;
    size_t dataset_count;
    int64_t chunk_count, chunk_size;
} imatrix;

/* Either format. `dat_chunk_size` is the tokens in a chunk, which a .dat does not record; 0 means the usual. Call
 * imatrix_free whatever the outcome. */
bool imatrix_open(snug_context *context, const char *path, int64_t dat_chunk_size, imatrix *out);
void imatrix_free(imatrix *matrix);
/* Refuses another model's matrix, by tensor. Afterwards an entry that names a tensor of the model has that tensor's
 * columns and matrices. Tensors may still lack an entry, as embeddings and heads usually do. */
bool imatrix_match_model(imatrix *matrix, const model_file *model);
/* Or NULL. */
imatrix_entry *imatrix_find(const imatrix *matrix, const char *name);

/* To build one: start with `imatrix matrix = {.memory = {.context = context}}`, add, and call imatrix_index. */
imatrix_entry *imatrix_add(imatrix *matrix, const char *name, int64_t columns, int64_t matrices);
bool imatrix_add_dataset(imatrix *matrix, const char *name, uint64_t length);
bool imatrix_index(imatrix *matrix);
/* Divides the entry's values among `matrices` matrices. */
bool imatrix_reshape(imatrix *matrix, imatrix_entry *entry, int64_t matrices);
/* -1 if it has no layers. */
int imatrix_last_layer(const imatrix *matrix);
/* No less than either format takes. */
uint64_t imatrix_file_bytes(const imatrix *matrix);
bool imatrix_save(const imatrix *matrix, const char *path, imatrix_format format);
