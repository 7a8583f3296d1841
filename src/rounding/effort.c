#include "rounding/effort.h"

/* From a step below EFFORT_FAST to a step above EFFORT_MAX. */
static const search_plan PLANS[] = {{0.25F, 0, 1, 0}, {0.5F, 0, 1, 0}, {1, 0, 1, 2}, {1.5F, 1, 4, 6}, {3, 1, 12, 12}};
static const float HEAVY_ROWS = 4, LIGHT_ROWS = 0.25F, MOST_EAGERNESS = 1.12F;
/* A polish's time for each weight grows with the length of its row, and its gain does not. */
enum { WIDE_ROW = 2048 };

search_plan search_plan_of(rounding_effort effort, const block_encoder *encoder, int64_t columns, const float *weights,
                           int64_t count) {
    float mean = weights ? 0 : 1;
    for (int64_t i = 0; weights && i < count; i++)
        mean += weights[i] / (float)count;
    search_plan plan = PLANS[effort - EFFORT_FAST + 1 + (mean > HEAVY_ROWS) - (mean < LIGHT_ROWS)];
    int polishes = columns > 2 * WIDE_ROW ? 0 : columns > WIDE_ROW ? plan.polishes / 2 : plan.polishes;
    if (effort < EFFORT_MAX)
        plan.polishes = MAX(polishes - encoder->spared_polishes, 0);
    return plan;
}

float polish_eagerness(search_plan plan, int turn) {
    return plan.polishes > 2 ? 1 + (MOST_EAGERNESS - 1) * (1 - (float)turn / (float)(plan.polishes - 1)) : 1;
}
