/* The gate on a real model. bench/gates.py has the longer runs, and the bisection. */
#include "support/gate_support.h"
#include "support/real_model.h"

#define ROWS "--text '" SOURCE_FOLDER "/data/held-out' -c 33 --tokens 132"

static void the_model_passes_against_itself(void **state) {
    const char *model = real_model_path(*state);
    json_t *result = run_for_verdict(*state, "PASS", "gate '%s' '%s' --rule kev " ROWS, model, model);
    assert_red(result, "swapped_context");
    assert_red(result, "damaged_tensor");
    assert_check(result, "repeat", "PASS");
    assert_check(result, "engine", "PASS");
}

static void a_four_bit_preset_fails_a_tight_rule(void **state) {
    write_string("rule.json", "{\"bounds\": {\"kld.mean\": 0.01}}");
    json_t *result = run_for_verdict(*state, "FAIL", "gate '%s' '%s' --rule rule.json " ROWS, real_model_path(*state),
                                     real_model_preset(*state, "Q4_K_M"));
    assert_check(result, "kld.mean", "FAIL");
    assert_check(result, "engine", "PASS");
    assert_true(snug_result_number(result, "worst_rows.0.engine.kld") > 0.01);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(the_model_passes_against_itself),
                                       TEST(a_four_bit_preset_fails_a_tight_rule)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
