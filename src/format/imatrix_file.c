/* Opens and saves an importance matrix in either layout. */
#include "format/imatrix_formats.h"

bool imatrix_open(snug_context *context, const char *path, int64_t dat_chunk_size, imatrix *out) {
    *out = (imatrix){.memory = {.context = context},
                     .path = path,
                     .format = model_has_magic(path) ? IMATRIX_GGUF : IMATRIX_DAT,
                     .chunk_size = dat_chunk_size > 0 ? dat_chunk_size : IMATRIX_USUAL_CHUNK};
    return out->format == IMATRIX_GGUF ? imatrix_read_gguf(out) && imatrix_index(out) : imatrix_read_dat(out);
}

uint64_t imatrix_file_bytes(const imatrix *matrix) {
    enum { HEADER = 1 << 16, FOR_AN_ENTRY = 512 };
    uint64_t bytes = HEADER;
    for (size_t i = 0; i < matrix->count; i++)
        bytes += FOR_AN_ENTRY + (matrix->entries[i].columns + 1) * matrix->entries[i].matrices * sizeof(float);
    return bytes;
}

bool imatrix_save(const imatrix *matrix, const char *path, imatrix_format format) {
    output_file file = {0};
    bool ok = output_open(matrix->memory.context, path, &file) &&
              (format == IMATRIX_GGUF ? imatrix_write_gguf : imatrix_write_dat)(matrix, &file) && output_commit(&file);
    output_close(&file);
    return ok;
}
