/* Writing a side's logits as a llama-perplexity base file. The format cannot say what made it, so an unfinished file
 * has a trailer past its end that does; the caller cuts it off when all rows are in. */
#pragma once

#include "format/base_file.h"
#include "measure/score.h"

typedef struct {
    digest plan; /* of the model, the arithmetic and the rows */
    uint8_t padding[7];
    uint64_t rows_done;
} base_capture_trailer;

typedef struct {
    side *live;
    output_file *file;
    base_file_shape shape;
    base_capture_trailer trailer;
    const position_tile *tile;
    float *logits, *chunks;
    uint8_t *records;
    bool *encoded;
} base_capture;

/* Refuses rows that the stock tool would run differently, and sets `from` to where the tool starts. */
bool base_capture_check(snug_context *context, const model_file *model, bool from_is_given, score_request *request);
base_file_shape base_capture_shape(const panel *rows);
bool base_capture_start(pool *memory, side *live, base_capture *out);
/* Keeps the whole rows of an interrupted run with the same `source` and rows. */
bool base_capture_begin(base_capture *writer, const json_t *source, output_file *file);
/* The two halves of a tile_work. Only the second needs the file. */
const void *base_capture_encode(void *user, const position_tile *tile);
bool base_capture_store(void *user, const position_tile *tile, const void *records);
