#include "measure/base_capture.h"

#include "base/parallel.h"
#include "base/size.h"
#include "engine/tokenizer.h"
#include "kernel/divergence.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

base_file_shape base_capture_shape(const panel *rows) {
    return (base_file_shape){rows->rows[0].length, rows->vocabulary, (int64_t)rows->count};
}

bool base_capture_check(snug_context *context, const model_file *model, bool from_is_given, score_request *request) {
    const panel *rows = request->rows;
    base_file_shape shape = base_capture_shape(rows);
    if (from_is_given && request->from != base_file_first_position(shape))
        return fail(context, "a base file holds the second half of each row; leave out --score-from");
    request->from = base_file_first_position(shape);
    tokenizer *words = tokenizer_open(context, model);
    if (!words)
        return false;
    int32_t bos = tokenizer_bos(words);
    tokenizer_close(words);
    for (size_t i = 0; i < rows->count; i++) {
        if (rows->rows[i].length != shape.row_length)
            return fail(context,
                        "a base file needs rows of one length, and row %s has %" PRId64 " tokens, not %" PRId64
                        "; use --text",
                        rows->labels[i].id, rows->rows[i].length, shape.row_length);
        if (bos != NO_TOKEN && rows->rows[i].tokens[0] != bos)
            return fail(context, "llama-perplexity starts every row with BOS, and row %s does not; use --text",
                        rows->labels[i].id);
    }
    return true;
}

static bool hash_plan(snug_context *context, const json_t *source, const panel *rows, digest *out) {
    char *written = json_dumps(source, JSON_COMPACT);
    if (!written)
        return fail_out_of_memory(context);
    hasher state = {0};
    hasher_add(&state, written, strlen(written));
    hasher_add(&state, rows->hash.hex, sizeof rows->hash.hex);
    free(written);
    return hasher_finish(context, &state, out);
}

bool base_capture_start(pool *memory, side *live, base_capture *out) {
    snug_context *context = memory->context;
    *out = (base_capture){.live = live, .shape = base_capture_shape(live->rows)};
    out->logits = POOL_ARRAY(memory, float, TILE_POSITIONS * live->vocabulary);
    out->chunks = POOL_ARRAY(memory, float, (int64_t)parallel_workers(context) * TILE_POSITIONS * DIVERGENCE_CHUNK);
    out->records = pool_alloc(memory, TILE_POSITIONS, base_file_record_bytes(out->shape));
    out->encoded = POOL_ARRAY(memory, bool, TILE_POSITIONS);
    return !memory->failed;
}

bool base_capture_begin(base_capture *writer, const json_t *source, output_file *file) {
    const panel *rows = writer->live->rows;
    writer->file = file;
    if (!hash_plan(file->memory.context, source, rows, &writer->trailer.plan))
        return false;
    base_capture_trailer held;
    uint64_t size = base_file_row_offset(writer->shape, writer->shape.rows);
    if (pread(file->descriptor, &held, sizeof held, (off_t)size) == sizeof held &&
        memcmp(held.plan.hex, writer->trailer.plan.hex, sizeof held.plan.hex) == 0 && held.rows_done <= rows->count) {
        writer->trailer.rows_done = held.rows_done;
        return true;
    }
    return output_resize(file, 0) && base_file_write_header(file, writer->shape, rows->rows);
}

static bool fetch_chunk(void *user, int64_t index, int worker) {
    const base_capture *writer = user;
    int64_t vocabulary = writer->shape.vocabulary, first = index * DIVERGENCE_CHUNK;
    int64_t count = MIN(DIVERGENCE_CHUNK, vocabulary - first);
    float *chunk = writer->chunks + (int64_t)worker * TILE_POSITIONS * DIVERGENCE_CHUNK;
    if (!writer->live->logits(writer->live, writer->tile, first, count, chunk))
        return false;
    for (int64_t i = 0; i < writer->tile->positions; i++)
        memcpy(writer->logits + i * vocabulary + first, chunk + i * count, count * sizeof *chunk);
    return true;
}

/* Or else the floor under a base file's tail would count as probability, and lower all the rest. */
static void drop_floor(float *log_probabilities, int64_t count) {
    float top = -INFINITY;
    for (int64_t i = 0; i < count; i++)
        top = MAX(top, log_probabilities[i]);
    for (int64_t i = 0; i < count; i++)
        if (base_file_is_floor(log_probabilities[i], top))
            log_probabilities[i] = -INFINITY;
}

static bool encode_position(void *user, int64_t index, int worker) {
    (void)worker;
    const base_capture *writer = user;
    float *logits = writer->logits + index * writer->shape.vocabulary;
    if (writer->live->clamped)
        drop_floor(logits, writer->shape.vocabulary);
    writer->encoded[index] = base_file_encode(logits, writer->shape.vocabulary,
                                              writer->records + index * base_file_record_bytes(writer->shape));
    return true;
}

const void *base_capture_encode(void *user, const position_tile *tile) {
    base_capture *writer = user;
    snug_context *context = writer->live->memory.context;
    writer->tile = tile;
    if (!parallel_for(context, divide_up(writer->shape.vocabulary, DIVERGENCE_CHUNK), fetch_chunk, writer) ||
        !parallel_for(context, tile->positions, encode_position, writer))
        return NULL;
    const bool *encoded = writer->encoded;
    for (const position_span *span = tile->spans; span < tile->spans + tile->span_count; span++)
        for (int64_t i = 0; i < span->count; i++)
            if (!*encoded++)
                return fail_null_as(context, ERROR_NOT_FINITE,
                                    "%s has a NaN or an infinity at row %s, position %" PRId64, writer->live->name,
                                    writer->live->rows->labels[span->row].id, span->first + i);
    return writer->records;
}

bool base_capture_store(void *user, const position_tile *tile, const void *records) {
    base_capture *writer = user;
    snug_context *context = writer->live->memory.context;
    base_file_shape shape = writer->shape;
    uint64_t record = base_file_record_bytes(shape);
    const position_span *first = tile->spans, *last = first + tile->span_count - 1;
    uint64_t offset =
        base_file_row_offset(shape, (int64_t)first->row) + (first->first - base_file_first_position(shape)) * record;
    if (!output_write_at(writer->file, offset, records, tile->positions * record))
        return false;
    if (last->first + last->count < shape.row_length - 1)
        return true;
    /* The trailer must not reach the disk before the rows that it vouches for. */
    writer->trailer.rows_done = last->row + 1;
    return (fdatasync(writer->file->descriptor) == 0 || fail(context, "cannot write %s", writer->file->path)) &&
           output_write_at(writer->file, base_file_row_offset(shape, shape.rows), &writer->trailer,
                           sizeof writer->trailer);
}
