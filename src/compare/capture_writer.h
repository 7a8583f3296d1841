/* Writing a capture: plan, begin, then each row's hidden states in order. */
#pragma once

#include "format/model_writer.h"
#include "measure/side.h"

/* Start zeroed, and end with capture_writer_free. */
typedef struct {
    model_writer layout;
    const panel *rows;
    int64_t from;
    model_head head;
    output_file *file;
    uint64_t seals_offset, hidden_offset;
    size_t rows_done;     /* leading rows of the panel that are whole on disk */
    int64_t row_progress; /* positions of the next */
    hasher row_hash;
} capture_writer;

/* `head` lies in the mapped `model`. `source` is recorded as it is: what ran, and how. Then
 * model_writer_file_bytes(&out->layout) is the size. */
bool capture_plan(snug_context *context, const model_file *model, model_head head, const panel *rows, int64_t from,
                  json_t *source, capture_writer *out);
/* Keeps the whole rows that an interrupted run of the very same plan left in the file. */
bool capture_begin(capture_writer *writer, output_file *file);
bool capture_add(capture_writer *writer, const float *hidden, int64_t positions);
void capture_writer_free(capture_writer *writer);
