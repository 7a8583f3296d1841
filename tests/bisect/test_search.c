/* The staged search, against a published run of it and against made-up faults. */
#include "support/support.h"

#include "base/random.h"
#include "base/result.h"
#include "bisect/int8.h"
#include "bisect/search.h"

#include <string.h>

static void add_part(fixture *test, bisect_space *space, int kind, int layer, uint64_t parameters) {
    bisect_part *parts = pool_grow(&test->memory, (void *)space->parts, space->part_count, sizeof *parts);
    bisect_part *part = &parts[space->part_count++];
    *part = (bisect_part){kind, layer, parameters, .restored_bytes = SIMULATED_FLOAT_BYTES * parameters};
    for (int base = 0; base < SIMULATED_TYPE_COUNT; base++) {
        space->bases[base] = SIMULATED_TYPES[base].short_name;
        part->base_bytes[base] = simulated_bytes(&SIMULATED_TYPES[base], parameters);
    }
    space->parts = parts;
}

static const json_t *recorded_row(const json_t *seed, const char *name) {
    const json_t *table = result_get(seed, "bisect.table");
    for (size_t i = 0; i < json_array_size(table); i++)
        if (strcmp(snug_result_string(json_array_get(table, i), "canonical"), name) == 0)
            return json_array_get(table, i);
    fail_msg("the search asked for %s, which was never run", name);
    return NULL;
}

static bool read_recorded(void *seed, bisect_trial *trial) {
    const json_t *row = recorded_row(seed, trial->name);
    bisect_outcome *recorded = &trial->outcome;
    recorded->mean = snug_result_number(row, "mean_of_row_mean_abs_dp");
    recorded->worst = snug_result_number(row, "worst_max_abs_dp");
    recorded->meets_target = recorded->worst <= snug_result_number(seed, "bisect_rule.target.worst_max_abs_dp") &&
                             recorded->mean <= snug_result_number(seed, "bisect_rule.target.mean_of_row_mean_abs_dp");
    return true;
}

/* Every group of four layers holds an eighth of each kind. */
static bisect_space kev_space(fixture *test, const json_t *seed) {
    const json_t *rule = result_get(seed, "bisect_rule");
    uint64_t body = snug_result_number(rule, "body_linear_params"), table = snug_result_number(rule, "table_params");
    uint64_t exported = snug_result_number(rule, "sizes_fixed.exact.est_main_mlirb_bytes");
    bisect_space space = {
        .base_count = SIMULATED_TYPE_COUNT,
        .layer_count = 32,
        .other_bytes = exported - SIMULATED_FLOAT_BYTES * body,
        .table_saving = SIMULATED_FLOAT_BYTES * table - simulated_bytes(&SIMULATED_TYPES[0], table),
        .table_slack = snug_result_number(rule, "embed_slack"),
        .cap_parameters = snug_result_number(rule, "cap_params"),
        .cap_bytes = UINT64_MAX,
        .observed_worst = snug_result_number(rule, "gate_transcript.max_abs_dp"),
    };
    const char *kind = NULL;
    json_t *parameters = NULL;
    json_object_foreach(result_get(rule, "params_by_kind"), kind, parameters) {
        for (int group = 0; group < 8; group++)
            add_part(test, &space, space.kind_count, 4 * group, json_integer_value(parameters) / 8);
        space.kinds[space.kind_count++] = kind;
    }
    return space;
}

static void retraces_the_kev_bisection(void **state) {
    fixture *test = *state;
    json_t *seed = json_load_file(shared_path(test, "seeds/kev-int8-gate.json"), 0, NULL);
    json_array_append_new(test->kept, seed);
    bisect_space space = kev_space(test, seed);
    bisect_findings found;
    assert_ok(test, bisect_search(&test->memory, &space, read_recorded, seed, &found));
    assert_true(found.floor_near_zero && found.reproduced);

    assert_int_equal(found.count, json_array_size(result_get(seed, "bisect.table")));
    for (size_t i = 0; i < found.count; i++) {
        const json_t *row = recorded_row(seed, found.trials[i].name);
        assert_int_equal(found.trials[i].bytes, json_integer_value(json_object_get(row, "est_main_mlirb_bytes")));
        assert_int_equal(found.trials[i].parameters, json_integer_value(json_object_get(row, "fp16_params")));
        assert_int_equal(found.trials[i].within_cap, json_is_true(json_object_get(row, "within_cap")));
    }
    size_t next = json_array_size(result_get(seed, "bisect_rule.configs_fixed"));
    const char *stage = NULL;
    json_t *names = NULL;
    json_object_foreach(result_get(seed, "bisect.plan.stages"), stage, names) {
        for (size_t i = 0; i < json_array_size(names); i++)
            assert_string_equal(found.trials[next++].name, json_string_value(json_array_get(names, i)));
    }
    assert_int_equal(next + 2, found.count);
    for (int rank = 0; rank < space.kind_count; rank++)
        assert_string_equal(space.kinds[found.kind_ranking[rank]],
                            json_string_value(json_array_get(result_get(seed, "bisect.plan.kind_ranking"), rank)));

    assert_int_equal(found.chosen_count, 2);
    assert_string_equal(found.trials[found.chosen[0]].name, "set_aff32__K_qkv_out_v");
    assert_string_equal(found.trials[found.chosen[1]].name, "set_aff32__K_qkv_out");
    assert_string_equal(found.trials[found.adopted[0]].name, "set_aff32__K_qkv_out_v__E");
    assert_string_equal(found.trials[found.adopted[1]].name, "set_aff32__K_qkv_out__E");
}

/* Seven equal kinds in 30 layers. Each part adds a little error, and a damaged one a lot. */
typedef struct {
    bisect_space space;
    size_t damaged[2];
    double floor;
} made_up;

static made_up made_up_model(fixture *test, size_t damaged, size_t also_damaged) {
    made_up model = {.damaged = {damaged, also_damaged}};
    model.space = (bisect_space){.kinds = {"a", "b", "c", "d", "e", "f", "g"},
                                 .kind_count = 7,
                                 .base_count = 1,
                                 .layer_count = 30,
                                 .cap_bytes = UINT64_MAX};
    for (int i = 0; i < 7 * 30; i++)
        add_part(test, &model.space, i % 7, i / 7, 1024);
    model.space.cap_parameters = 7 * 30 * 1024 / 4;
    return model;
}

static bool add_up_errors(void *user, bisect_trial *trial) {
    const made_up *model = user;
    double error = model->floor;
    for (size_t i = 0; i < model->space.part_count; i++)
        if (!bisect_restores(&model->space, &trial->config, &model->space.parts[i]))
            error += i == model->damaged[0] || i == model->damaged[1] ? 1 : 0.001;
    trial->outcome = (bisect_outcome){error, error, error < 0.5};
    return true;
}

static bisect_findings search_of(fixture *test, made_up *model) {
    bisect_findings found;
    assert_ok(test, bisect_search(&test->memory, &model->space, add_up_errors, model, &found));
    return found;
}

static void narrows_any_single_fault_to_its_tensor(void **state) {
    for (size_t damaged = 0; damaged < (size_t)7 * 30; damaged++) {
        made_up model = made_up_model(*state, damaged, damaged);
        if (damaged % 2)
            model.space.cap_parameters = 4096; /* room for no whole kind or group */
        bisect_findings found = search_of(*state, &model);
        const bisect_trial *chosen = &found.trials[found.chosen[0]];
        assert_int_equal(found.chosen_count, 1);
        assert_int_equal(chosen->parameters, 1024);
        assert_true(bisect_restores(&model.space, &chosen->config, &model.space.parts[damaged]));
        assert_uint_in_range(found.count, 18, 22);
    }
}

static void keeps_to_a_cap_on_bytes(void **state) {
    made_up model = made_up_model(*state, 3, 200);
    bisect_findings found = search_of(*state, &model);
    assert_string_equal(found.trials[found.chosen[0]].name, "set_b32__K_d_e__in_G_0_7");

    model.space.cap_bytes = found.trials[found.chosen[0]].bytes - 1;
    found = search_of(*state, &model);
    assert_false(found.trials[found.chosen[0]].outcome.meets_target);
    for (int i = 0; i < found.chosen_count; i++)
        assert_true(found.trials[found.chosen[i]].bytes <= model.space.cap_bytes);
}

static void stops_where_replay_cannot_see_the_failure(void **state) {
    made_up model = made_up_model(*state, 3, 3);
    model.space.observed_worst = 3;
    bisect_findings found = search_of(*state, &model);
    assert_true(found.floor_near_zero && !found.reproduced);
    assert_int_equal(found.chosen_count, 0);

    model.space.observed_worst = 1;
    model.floor = 0.2;
    found = search_of(*state, &model);
    assert_true(!found.floor_near_zero && found.reproduced);
    assert_int_equal(found.count, 2);
}

static void simulated_types_round_to_their_grids(void **state) {
    (void)state;
    enum { COUNT = 4096 };
    double errors[SIMULATED_TYPE_COUNT] = {0};
    for (int t = 0; t < SIMULATED_TYPE_COUNT; t++) {
        float weights[COUNT], rounded[COUNT];
        uint64_t random = 1;
        for (int i = 0; i < COUNT; i++)
            rounded[i] = weights[i] = i % 9 && i >= 32 ? 0.02 * random_normal(&random) + 0.02 : 0;
        assert_true(simulated_round(&SIMULATED_TYPES[t], rounded, COUNT));
        for (int i = 0; i < COUNT; i++) {
            assert_near(rounded[i], weights[i], weights[i] ? 0.12 / 254 : 0);
            errors[t] += pow(rounded[i] - weights[i], 2);
        }
        rounded[5] = 1e5f;
        assert_false(simulated_round(&SIMULATED_TYPES[t], rounded, COUNT));
    }
    assert_true(0 < errors[2] && errors[2] < errors[1] && errors[1] < errors[0]);

    float block[32] = {127, -63.4f, 0.6f};
    assert_true(simulated_round(simulated_type_find("INT8-B32"), block, 32));
    assert_true(block[0] == 127 && block[1] == -63 && block[2] == 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(retraces_the_kev_bisection),
        TEST(narrows_any_single_fault_to_its_tensor),
        TEST(keeps_to_a_cap_on_bytes),
        TEST(stops_where_replay_cannot_see_the_failure),
        TEST(simulated_types_round_to_their_grids),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
