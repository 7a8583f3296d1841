/* The seeds' covariance against the Fisher information, worked out in full for a small head. */
#include "base/random.h"
#include "curvature/sums.h"
#include "support/support.h"

#include <string.h>

enum { WIDTH = 4, VOCABULARY = 700, DRAWS = 6000 };

static void check_head(fixture *test, float sharpness, float softcap) {
    uint64_t seed = 3;
    float *weights = POOL_ARRAY(&test->memory, float, VOCABULARY *WIDTH);
    float *hidden = POOL_ARRAY(&test->memory, float, DRAWS *WIDTH);
    float *gradients = POOL_ARRAY(&test->memory, float, DRAWS *WIDTH);
    for (int i = 0; i < VOCABULARY * WIDTH; i++)
        weights[i] = (float)random_normal(&seed);
    for (int i = 0; i < DRAWS * WIDTH; i++)
        hidden[i] = sharpness * (float)(1 + i % WIDTH) / WIDTH;
    model_head head = {{"head", tensor_type_of(GGML_TYPE_F32), 2, {WIDTH, VOCABULARY, 1, 1}, 0, (uint8_t *)weights},
                       .scale = 0.5F,
                       .softcap = softcap};
    seed_room room;
    assert_ok(test, seed_room_make(&test->memory, &head, DRAWS, &room) &&
                        seed_gradients(test->context, &head, hidden, DRAWS, 1, &room, gradients));

    assert_memory_equal(gradients, (float[WIDTH]){0}, WIDTH * sizeof(float));
    assert_true(room.token_weights[0] == 0 && room.token_weights[1] > 0 && gradients[WIDTH] != 0);

    float logits[VOCABULARY];
    assert_ok(test, head_logits(test->context, &head, hidden, 1, 0, VOCABULARY, logits));
    double total = 0, mean[WIDTH] = {0}, fisher[WIDTH][WIDTH] = {{0}}, trace = 0;
    for (int token = 0; token < VOCABULARY; token++)
        total += exp((double)logits[token]);
    for (int token = 0; token < VOCABULARY; token++) {
        double p = exp((double)logits[token]) / total, capped = softcap == 0 ? 0 : logits[token] / softcap;
        double slope = head.scale * (1 - capped * capped);
        const float *row = weights + token * WIDTH;
        for (int i = 0; i < WIDTH; i++) {
            mean[i] += p * slope * row[i];
            for (int j = 0; j < WIDTH; j++)
                fisher[i][j] += p * slope * slope * row[i] * row[j];
        }
        assert_near(room.row_weights[token] / (DRAWS - 1), head.scale * head.scale * p * (1 - p), 1e-4);
    }
    for (int i = 0; i < WIDTH; i++)
        trace += fisher[i][i] - mean[i] * mean[i];
    for (int i = 0; i < WIDTH * WIDTH; i++) {
        int a = i / WIDTH, b = i % WIDTH;
        double covariance = 0;
        for (int draw = 0; draw < DRAWS; draw++)
            covariance += gradients[draw * WIDTH + a] * gradients[draw * WIDTH + b] / DRAWS;
        assert_near(covariance, fisher[a][b] - mean[a] * mean[b], 0.03 * trace);
    }
}

static void for_a_flat_distribution(void **state) {
    check_head(*state, 0.5F, 0);
}

static void for_a_confident_one(void **state) {
    check_head(*state, 12, 0);
}

static void under_a_soft_cap(void **state) {
    check_head(*state, 4, 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(for_a_flat_distribution),
        TEST(for_a_confident_one),
        TEST(under_a_soft_cap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
