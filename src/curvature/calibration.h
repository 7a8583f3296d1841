/* From a model and text to measured curvature, in a work folder that belongs to just those inputs. */
#pragma once

#include "curvature/curvature.h"
#include "panel/panel.h"
#include "work/folder.h"

enum { CALIBRATION_TOKENS = 32768 };

typedef struct {
    pool memory;
    const model_file *model;
    snug_calibration settings; /* with the defaults filled in */
    panel text;
    token_row *rows; /* the panel's, and then any sweep */
    size_t row_count;
    replay *run;
    curvature measured;
    work_folder work;
    curvature_needs needs;
} calibration;

/* Each step may be the last; call calibration_close whatever the outcome. */

/* Quick: reads the text. `usual_tokens` applies where the settings name no number. */
bool calibration_read(snug_context *context, const model_file *model, const snug_calibration *settings,
                      int64_t usual_tokens, calibration *out);
/* Replays one short row, and forms the groups of `measured`. */
bool calibration_start(calibration *self);
/* Locks the work folder and fills in `needs`. `result` must hold the model among its inputs, and gains the text and the
 * settings. */
bool calibration_plan(calibration *self, json_t *result);
/* The free space that the next step needs. */
uint64_t calibration_disk_bytes(const calibration *self);
/* The long part, less whatever an earlier run left. It plans first, unless that has been done. */
bool calibration_finish(calibration *self, json_t *result);
/* Once the work is `done`, a work folder in the cache is removed, unless an unfinished fit needs it. */
void calibration_close(calibration *self, bool done);
