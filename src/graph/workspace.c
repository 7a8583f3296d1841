#include "graph/op.h"

float *scratch_floats(snug_context *context, scratch *space, int64_t count) {
    if (count > space->capacity || !space->values) {
        pool_free(&space->memory);
        space->memory.context = context;
        space->values = POOL_ARRAY(&space->memory, float, count);
        space->capacity = count;
    }
    return space->values;
}

void workspace_free(workspace *space) {
    pool_free(&space->general.memory);
    pool_free(&space->expert.memory);
    pool_free(&space->rope.memory);
    *space = (workspace){0};
}
