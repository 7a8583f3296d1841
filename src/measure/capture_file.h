/* A capture: a model's final hidden states on a panel, and its head. docs/compare.md gives the format. It is a GGUF
 * with all of the model's keys, so the tokenizer and the calibration fingerprint are read from it as from the model. */
#pragma once

#include "measure/side.h"

typedef struct {
    const model_file *file;
    json_t *manifest; /* without its panel, which is `rows` */
    const char *arithmetic;
    double model_bytes, model_parameters;
    digest model_hash; /* empty if the capture names none */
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
