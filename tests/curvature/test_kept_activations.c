/* The places and checksums that a checkpoint states are not trusted. */
#include "curvature/checkpoint.h"
#include "support/support.h"

enum { ROWS = 2 };

static bool are_whole(fixture *test, int64_t rows, const replay_place *place, const activation_checksums *sums) {
    bool whole = false;
    assert_ok(test, activations_check(test->context, ".", rows, place, sums, &whole));
    return whole;
}

static void a_place_that_replay_cannot_reach_is_damage(void **state) {
    fixture *test = *state;
    static const int64_t PLACES[][3] = {{-1, 0, 0}, {0, 0, 0},  {INT32_MIN, 0, 0}, {INT32_MAX, 0, 0},
                                        {2, -1, 0}, {2, 0, -1}, {2, 0, INT64_MAX}, {1, INT32_MAX, 0}};
    for (size_t i = 0; i < COUNT_OF(PLACES); i++) {
        replay_place place = {(int32_t)PLACES[i][0], .step = (int32_t)PLACES[i][1], .rows_done = PLACES[i][2]};
        assert_false(are_whole(test, ROWS, &place, &(activation_checksums){0}));
    }
}

static void checksums_that_reach_nowhere_start_again(void **state) {
    fixture *test = *state;
    write_string(".activations.snug-partial", "two rows of three slots.");
    static const int64_t REACHES[][2] = {{0, 0}, {-9, 0}, {INT64_MAX, 0}, {2, 0}, {1, ROWS}, {0, INT64_MIN}};
    for (int rows = 0; rows <= ROWS; rows++) {
        const replay_place place = {2, .step = 1, .rows_done = rows / 2};
        for (size_t i = 0; i < COUNT_OF(REACHES); i++) {
            activation_checksums sums = {.step = REACHES[i][0], .rows_done = REACHES[i][1]};
            assert_ok(test, activations_sum(test->context, ".", rows, &place, &sums));
            assert_true(are_whole(test, rows, &place, &sums));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_place_that_replay_cannot_reach_is_damage),
                                       TEST(checksums_that_reach_nowhere_start_again)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
