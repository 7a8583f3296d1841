/* A capture: a model's final hidden states on a panel, and its head. docs/compare.md gives the format. It is a GGUF
 * with all of the model's keys, so the tokenizer and the calibration fingerprint are read from it as from the model. */
#pragma once

#include "format/model_writer.h"
#include "measure/side.h"

typedef struct {
    const model_file *file;
    json_t *manifest; /* without its panel, which is `rows` */
    panel rows;
    int64_t from;
    model_head head;
    const float *hidden;
} capture;

bool capture_is(const model_file *file);
/* Checks every byte against its seal. Call capture_close whatever the outcome. */
bool capture_open(snug_context *context, const model_file *file, capture *out);
void capture_close(capture *stored);
/* `rows` are the capture's own or some of them, under any labels. */
side *side_from_capture(snug_context *context, const capture *stored, const panel *rows);

/* Writing: plan, begin, then each row's hidden states in order. Start zeroed, and end with capture_writer_free. */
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
