/* The textbook seed is the cross-entropy gradient of one sampled token. At a confident position that is almost always
 * nothing and now and then huge, so the tokens' weights would be mostly noise. With random signs ε,
 *
 *     g = Σ εᵢ √pᵢ (eᵢ - p)
 *
 * has the same covariance, diag(p) - p pᵀ, and nearly the same length every time. The sum is thinned to a few dozen
 * tokens by systematic sampling, which spares a second product with the whole head. */
#include "curvature/sums.h"

#include "base/random.h"
#include "base/size.h"
#include "kernel/rows.h"

#include <string.h>

enum { RIVALS = 48, MOST_TOKENS = RIVALS + 4, STRETCH = 128 };

typedef struct {
    int64_t token;
    float probability; /* its own, and that of the tokens which it stands for */
    float draw;
} drawn_token;

static int64_t tile_positions(const model_head *head) {
    return head->weight.shape[1] > 1 << 17 ? 128 : 256;
}

uint64_t seed_room_bytes(const model_head *head, int64_t longest_row) {
    return (MIN(longest_row, tile_positions(head)) + 1) * head->weight.shape[1] * sizeof(float);
}

bool seed_room_make(pool *memory, const model_head *head, int64_t longest_row, seed_room *room) {
    int64_t vocabulary = head->weight.shape[1];
    *room =
        (seed_room){POOL_ARRAY(memory, float, tile_positions(head) * vocabulary),
                    POOL_ARRAY(memory, float, head->weight.shape[0]), POOL_ARRAY(memory, float, vocabulary),
                    POOL_ARRAY(memory, float, longest_row), POOL_ARRAY(memory, float, divide_up(vocabulary, STRETCH))};
    return !memory->failed;
}

static int64_t largest_at(const float *values, int64_t count) {
    int64_t top = 0;
    for (int64_t i = 1; i < count; i++)
        top = values[i] > values[top] ? i : top;
    return top;
}

static float sum_of(const float *values, int64_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
    for (int64_t i = 0; i < count; i++)
        sum += values[i];
    return sum;
}

/* A likely token, the likeliest if any has over a half, and then its rivals. Most stretches hold none of them. */
static int draw_tokens(float *p, int64_t vocabulary, float *masses, uint64_t *state, drawn_token *drawn) {
    int64_t stretches = divide_up(vocabulary, STRETCH);
    for (int64_t i = 0; i < stretches; i++)
        masses[i] = sum_of(p + i * STRETCH, MIN(STRETCH, vocabulary - i * STRETCH));
    int64_t heaviest = largest_at(masses, stretches), first = heaviest * STRETCH;
    int64_t top = first + largest_at(p + first, MIN(STRETCH, vocabulary - first));
    int count = 0;
    drawn[count++] = (drawn_token){top, p[top], 0};
    p[top] = 0;
    masses[heaviest] = sum_of(p + first, MIN(STRETCH, vocabulary - first));
    float step = fmaxf(sum_of(masses, stretches) / RIVALS, 1e-20F), until_next = step * (float)random_uniform(state);
    for (int64_t stretch = 0; stretch < stretches; stretch++) {
        if (masses[stretch] < until_next) {
            until_next -= masses[stretch];
            continue;
        }
        for (int64_t i = stretch * STRETCH; i < MIN((stretch + 1) * STRETCH, vocabulary) && count < MOST_TOKENS; i++) {
            if (p[i] >= step) {
                drawn[count++] = (drawn_token){i, p[i], 0};
            } else if ((until_next -= p[i]) < 0) {
                until_next += step;
                drawn[count++] = (drawn_token){i, step, 0};
            }
        }
    }
    p[top] = drawn[0].probability;
    return count;
}

static bool seed_position(snug_context *context, const model_head *head, float *logits, uint64_t *state,
                          seed_room *room, float *gradient) {
    const row_kernels *kernels = KERNELS(row_kernels, context->cpu);
    int64_t width = head->weight.shape[0], vocabulary = head->weight.shape[1];
    float *p = logits, square = head->scale * head->scale;
    float log_divisor = kernels->softmax(p, NULL, 1, -INFINITY, vocabulary);
    kernels->add_scaled(room->row_weights, p, square, vocabulary);
    kernels->add_product(room->row_weights, p, p, -square, vocabulary);

    drawn_token drawn[MOST_TOKENS];
    int count = draw_tokens(p, vocabulary, room->masses, state, drawn);
    double draws = 0, mass = 0;
    for (int i = 0; i < count; i++) {
        drawn[i].draw = (random_next(state) & 1 ? 1.0F : -1.0F) * sqrtf(drawn[i].probability);
        draws += drawn[i].draw;
        mass += drawn[i].probability;
    }
    for (int i = 0; i < count; i++) {
        int64_t token = drawn[i].token;
        float capped = head->softcap == 0 ? 0 : (log_divisor + logf(p[token])) / head->softcap;
        float slope =
            (float)(drawn[i].draw - drawn[i].probability * draws / mass) * head->scale * (1 - capped * capped);
        if (!model_read_rows(context, &head->weight, token, 1, room->decoded))
            return false;
        kernels->add_scaled(gradient, room->decoded, slope, width);
    }
    return true;
}

bool seed_gradients(snug_context *context, const model_head *head, const float *hidden, int64_t length, uint64_t seed,
                    seed_room *room, float *gradient) {
    const row_kernels *kernels = KERNELS(row_kernels, context->cpu);
    int64_t width = head->weight.shape[0], vocabulary = head->weight.shape[1], tile = tile_positions(head);
    memset(room->row_weights, 0, vocabulary * sizeof *room->row_weights);
    for (int64_t position = 0; position < length; position++) {
        float *logits = room->logits + position % tile * vocabulary;
        if (position % tile == 0 &&
            !head_logits(context, head, hidden + position * width, MIN(tile, length - position), 0, vocabulary, logits))
            return false;
        bool counts = position >= FIRST_USEFUL_POSITION;
        if (counts && !seed_position(context, head, logits, &seed, room, gradient + position * width))
            return false;
        head_release(head);
        room->token_weights[position] = counts ? fmaxf(1 - kernels->dot(logits, logits, vocabulary), 0) : 0;
    }
    return true;
}
