/* From a model and text to measured curvature, in a work folder that belongs to just those inputs. */
#pragma once

#include "panel/panel.h"
#include "quantize/curvature.h"

typedef struct {
    pool memory;
    const model_file *model;
    snug_calibration settings; /* with the defaults filled in */
    panel text;
    token_row *rows; /* the panel's, and then any sweep */
    size_t row_count;
    replay *run;
    curvature measured;
    const char *folder;
    int lock; /* a descriptor of the folder, once there is one */
} calibration;

/* Each step may be the last; call calibration_close whatever the outcome. */

/* Quick: reads the text. */
bool calibration_read(snug_context *context, const model_file *model, const snug_calibration *settings,
                      calibration *out);
/* Replays one short row, and forms the groups of `measured`. */
bool calibration_start(calibration *self);
/* The long part, less whatever an earlier run left. `result` must hold the model among its inputs, and gains the text
 * and the settings. */
bool calibration_finish(calibration *self, json_t *result);
/* Once the work is `done`, a work folder that the user did not name is removed. */
void calibration_close(calibration *self, bool done);
