/* llama-perplexity's --kl-divergence-base file, which ik_llama.cpp shares: "_logits_", three 32-bit counts, the tokens,
 * then a record for each position in the second half of each chunk. A record is a step and a floor as f32, and each
 * token's log-probability as a u16 number of steps above the floor. */
#pragma once

#include "base/file.h"
#include "base/output.h"
#include "format/token_row.h"

/* The tool leaves out of its sum the tokens whose log-probability is this or less. */
enum { BASE_FILE_TAIL = -16 };

typedef struct {
    int64_t row_length, vocabulary, rows;
} base_file_shape;

typedef struct {
    const char *path;
    mapped_file mapped;
    base_file_shape shape;
} base_file;

bool base_file_has_magic(const char *path);
/* Call base_file_close whatever the outcome. */
bool base_file_open(snug_context *context, const char *path, base_file *file);
void base_file_close(base_file *file);

/* The first token is the text's, though the tool ran BOS in its place if the model has one. */
token_row base_file_row(const base_file *file, int64_t row);
const uint8_t *base_file_record(const base_file *file, int64_t row, int64_t position);
void base_file_decode(const uint8_t *record, int64_t first, int64_t count, float *log_probabilities);
/* Whether a decoded value is only an upper bound: a record keeps nothing far below its largest, `top`. */
bool base_file_is_floor(float log_probability, float top);

int64_t base_file_first_position(base_file_shape shape);
uint64_t base_file_record_bytes(base_file_shape shape);
/* Where a row's records start; for shape.rows, the file's size. */
uint64_t base_file_row_offset(base_file_shape shape, int64_t row);

bool base_file_write_header(output_file *file, base_file_shape shape, const token_row *rows);
/* False if the logits hold a NaN or +inf, or are all -inf. */
bool base_file_encode(const float *logits, int64_t vocabulary, uint8_t *record);
