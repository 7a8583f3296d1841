#include "format/base_file.h"

#include "base/size.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const char MAGIC[8] = {'_', 'l', 'o', 'g', 'i', 't', 's', '_'};
enum { HEADER_BYTES = 20, RECORD_HEADER_BYTES = 8, MAX_VOCABULARY = 1 << 22, MAX_ROWS = 1 << 24, CLAMP_NATS = 16 };

bool base_file_has_magic(const char *path) {
    char start[sizeof MAGIC];
    return file_peek(path, start, sizeof start) == sizeof start && memcmp(start, MAGIC, sizeof start) == 0;
}

int64_t base_file_first_position(base_file_shape shape) {
    return shape.row_length / 2;
}

uint64_t base_file_record_bytes(base_file_shape shape) {
    return RECORD_HEADER_BYTES + 2 * round_up(shape.vocabulary, 2);
}

uint64_t base_file_row_offset(base_file_shape shape, int64_t row) {
    uint64_t records = shape.row_length - 1 - base_file_first_position(shape);
    return HEADER_BYTES + 4 * shape.rows * shape.row_length + row * records * base_file_record_bytes(shape);
}

bool base_file_open(snug_context *context, const char *path, base_file *file) {
    *file = (base_file){.path = path};
    if (!file_map(context, path, &file->mapped))
        return false;
    int32_t counts[3];
    if (file->mapped.size < HEADER_BYTES || memcmp(file->mapped.bytes, MAGIC, sizeof MAGIC) != 0)
        return fail(context, "%s ends inside its header; llama-perplexity did not finish it", path);
    memcpy(counts, file->mapped.bytes + sizeof MAGIC, sizeof counts);
    base_file_shape shape = file->shape = (base_file_shape){counts[0], counts[1], counts[2]};
    if (shape.row_length < 3 || shape.row_length > MAX_ROW_LENGTH || shape.vocabulary < 1 ||
        shape.vocabulary > MAX_VOCABULARY || shape.rows < 1 || shape.rows > MAX_ROWS)
        return fail(context, "%s claims %d chunks of %d tokens and a vocabulary of %d; it is damaged", path, counts[2],
                    counts[0], counts[1]);
    uint64_t expected = base_file_row_offset(shape, shape.rows);
    if (file->mapped.size != expected)
        return fail(context, "%s is %s: it has %" PRIu64 " bytes, and its %d chunks take %" PRIu64, path,
                    file->mapped.size < expected ? "short" : "too long", file->mapped.size, counts[2], expected);
    return true;
}

void base_file_close(base_file *file) {
    file_unmap(&file->mapped);
}

token_row base_file_row(const base_file *file, int64_t row) {
    return (token_row){(const int32_t *)(file->mapped.bytes + HEADER_BYTES) + row * file->shape.row_length,
                       file->shape.row_length};
}

const uint8_t *base_file_record(const base_file *file, int64_t row, int64_t position) {
    return file->mapped.bytes + base_file_row_offset(file->shape, row) +
           (position - base_file_first_position(file->shape)) * base_file_record_bytes(file->shape);
}

void base_file_decode(const uint8_t *record, int64_t first, int64_t count, float *log_probabilities) {
    const float step = ((const float *)record)[0], floor = ((const float *)record)[1];
    const uint16_t *steps = (const uint16_t *)(record + RECORD_HEADER_BYTES) + first;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        log_probabilities[i] = step * (float)steps[i] + floor;
}

bool base_file_is_floor(float log_probability, float top) {
    return top - log_probability > CLAMP_NATS * (1 - 0.5F / UINT16_MAX);
}

bool base_file_write_header(output_file *file, base_file_shape shape, const token_row *rows) {
    int32_t counts[] = {(int32_t)shape.row_length, (int32_t)shape.vocabulary, (int32_t)shape.rows};
    bool ok =
        output_write_at(file, 0, MAGIC, sizeof MAGIC) && output_write_at(file, sizeof MAGIC, counts, sizeof counts);
    for (int64_t row = 0; ok && row < shape.rows; row++)
        ok = output_write_at(file, HEADER_BYTES + 4 * row * shape.row_length, rows[row].tokens, 4 * shape.row_length);
    return ok;
}

bool base_file_encode(const float *logits, int64_t vocabulary, uint8_t *record) {
    float top = -INFINITY, bottom = INFINITY;
    for (int64_t i = 0; i < vocabulary; i++) {
        top = MAX(logits[i], top);
        bottom = MIN(logits[i], bottom);
    }
    bottom = MAX(bottom, top - CLAMP_NATS);
    double total = 0;
    for (int64_t i = 0; i < vocabulary; i++)
        total += expf(logits[i] - top);
    if (!isfinite(total))
        return false;
    float step = (top - bottom) / UINT16_MAX, per_nat = step > 0 ? 1 / step : 0;
    memcpy(record, (float[]){step, (float)(bottom - top - log(total))}, RECORD_HEADER_BYTES);
    uint16_t *steps = (uint16_t *)(record + RECORD_HEADER_BYTES);
    steps[round_up(vocabulary, 2) - 1] = 0;
    for (int64_t i = 0; i < vocabulary; i++)
        steps[i] = (uint16_t)MIN(UINT16_MAX, (MAX(logits[i], bottom) - bottom) * per_nat + 0.5F);
    return true;
}
