#include "rounding/effort.h"

/* From a step below EFFORT_FAST to a step above EFFORT_MAX. */
static const search_plan PLANS[] = {{0.25F, 0, 1, 0}, {0.5F, 0, 1, 0}, {1, 0, 1, 2}, {1.5F, 1, 4, 6}, {3, 1, 12, 12}};
static const float HEAVY_ROWS = 4, LIGHT_ROWS = 0.25F, MOST_EAGERNESS = 1.12F;
/* A sweep's time for each weight grows with the length of its row, and its gain does not. */
enum { WIDE_ROW = 2048 };

search_plan search_plan_of(rounding_effort effort, const encoder *type, int64_t columns, const float *weights,
                           int64_t count) {
    float mean = weights ? 0 : 1;
    for (int64_t i = 0; weights && i < count; i++)
        mean += weights[i] / (float)count;
    search_plan plan = PLANS[effort - EFFORT_FAST + 1 + (mean > HEAVY_ROWS) - (mean < LIGHT_ROWS)];
    int sweeps = columns > 2 * WIDE_ROW ? 0 : columns > WIDE_ROW ? plan.sweeps / 2 : plan.sweeps;
    if (effort < EFFORT_MAX)
        plan.sweeps = MAX(sweeps - type->spared_sweeps, 0);
    return plan;
}

float sweep_eagerness(search_plan plan, int sweep) {
    return plan.sweeps > 2 ? 1 + (MOST_EAGERNESS - 1) * (1 - (float)sweep / (float)(plan.sweeps - 1)) : 1;
}
