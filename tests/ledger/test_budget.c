/* Byte budgets: a file that fills them fits its ledger, with next to nothing left. */
#include "base/result.h"
#include "format/model_writer.h"
#include "format/protected_tensor.h"
#include "ledger/budget.h"
#include "support/tiny_model.h"

#include <stdlib.h>
#include <string.h>

#ifdef LLAMA_HAS_LOAD_MODE
#define NO_MMAP "--load-mode none"
#else
#define NO_MMAP "--no-mmap"
#endif

#define GB UINT64_C(1000000000)

typedef struct {
    model_file model;
    machine_budget budget;
} planned;

/* Dense: 1.0 billion weights. With experts: 5.0 billion. */
static void open_model(fixture *test, const char *architecture, planned *plan) {
    bool dense = strstr(architecture, "moe") == NULL;
    tiny_model_write(test, "m.gguf",
                     (tiny_model_options){.architecture = architecture,
                                          .layers = dense ? 27 : 12,
                                          .width = 2048,
                                          .experts = 32,
                                          .kv_heads = 4,
                                          .context_length = 32768,
                                          .type = GGML_TYPE_BF16,
                                          .header_only = true});
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_HEADER_ONLY, &plan->model));
}

static void make_plan(fixture *test, const char *architecture, snug_serving wanted, planned *plan) {
    open_model(test, architecture, plan);
    if (wanted.vram && !wanted.devices)
        wanted.devices = "CUDA7";
    assert_ok(test, budget_plan(test->context, &plan->model, &wanted, &plan->budget));
}

static void close_plan(planned *plan) {
    budget_free(&plan->budget);
    model_close(&plan->model);
}

static bool fits_as(const planned *plan, const model_writer *writer) {
    for (budget_device device = 0; device < BUDGET_DEVICES; device++) {
        uint64_t bytes = 0;
        for (size_t i = 0; i < writer->tensor_count; i++)
            bytes += budget_tensor_bytes(&plan->budget, i, writer->tensors[i].type.id, device);
        if (bytes > plan->budget.bytes[device])
            return false;
    }
    return true;
}

/* Raises every matrix through the types for as long as the budgets allow, and gives that header's ledger. */
static json_t *fill(fixture *test, const planned *plan) {
    static const int TYPES[] = {GGML_TYPE_IQ1_S, GGML_TYPE_Q2_K, GGML_TYPE_Q4_K,
                                GGML_TYPE_Q6_K,  GGML_TYPE_Q8_0, GGML_TYPE_BF16};
    const model_tensor *tensors = plan->model.tensors;
    model_writer writer = {.memory = {.context = test->context}};
    model_copy_keys(&writer, &plan->model);
    for (size_t i = 0; i < plan->model.tensor_count; i++)
        model_add_tensor(&writer, tensors[i].name, tensor_protection(&tensors[i]) ? tensors[i].type.id : TYPES[0],
                         tensors[i].dimensions, tensors[i].shape);
    assert_true(fits_as(plan, &writer));
    for (size_t step = 1; step < COUNT_OF(TYPES); step++) {
        for (size_t i = 0; i < writer.tensor_count; i++) {
            int before = writer.tensors[i].type.id;
            if (tensor_protection(&tensors[i]) || !budget_allows(&plan->budget, i, TYPES[step]))
                continue;
            model_retype_tensor(&writer, i, TYPES[step]);
            if (!fits_as(plan, &writer))
                model_retype_tensor(&writer, i, before);
        }
    }
    output_file file = {0};
    run_ok(test, "rm -f full.gguf");
    context_begin(test->context);
    assert_ok(test, output_open(test->context, "full.gguf", &file) && model_write_header(&writer, &file) &&
                        output_commit(&file));
    output_close(&file);
    model_writer_free(&writer);
    json_t *result = budget_ledger(test->context, &plan->budget, "full.gguf");
    assert_ok(test, result);
    json_array_append_new(test->kept, result);
    assert_int_equal(snug_result_status(result), SNUG_PASS);
    return result;
}

static void ram_alone_is_filled(void **state) {
    planned plan;
    make_plan(*state, "llama", (snug_serving){.ram = 2 * GB, .context_length = {true, 16384}}, &plan);
    json_t *result = fill(*state, &plan);
    assert_int_equal(plan.budget.bytes[BUDGET_GPU], 0);
    assert_true(snug_result_number(result, "devices.0.left_bytes") < 2e6);
    assert_contains(snug_result_string(result, "command"), "-c 16384 ");
    assert_contains(snug_result_string(result, "command"),
                    "--device none -ngl 0 " NO_MMAP " --cache-ram 0 --ctx-checkpoints 2 --fit off");
    size_t embedding = model_find_tensor(&plan.model, "token_embd.weight") - plan.model.tensors;
    assert_int_equal(budget_tensor_bytes(&plan.budget, embedding, GGML_TYPE_Q4_0, BUDGET_CPU),
                     2 * TINY_VOCABULARY * 2048 / 32 * 18);
    assert_near(plan.budget.homes[embedding].cpu_share, 1, 0);
    close_plan(&plan);
}

static void placement_goes_from_the_gpu_to_experts_to_layers(void **state) {
    static const struct {
        const char *architecture;
        uint64_t ram, vram;
        bool all_layers, moves_experts;
    } CASES[] = {
        {"llama", 8 * GB, 2 * GB, true, false},    {"llama", 8 * GB, GB * 8 / 10, false, false},
        {"qwen3moe", 8 * GB, 6 * GB, true, false}, {"qwen3moe", 8 * GB, 3 * GB, true, true},
        {"qwen3moe", 2 * GB, 2 * GB, true, true},  {"qwen3moe", 8 * GB, GB * 45 / 100, false, true},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        planned plan;
        make_plan(*state, CASES[i].architecture, (snug_serving){.ram = CASES[i].ram, .vram = CASES[i].vram}, &plan);
        json_t *result = fill(*state, &plan);
        int layers = strstr(CASES[i].architecture, "moe") ? 13 : 28;
        assert_int_equal(snug_result_number(result, "settings.gpu_layers") == layers, CASES[i].all_layers);
        assert_int_equal(snug_result_number(result, "settings.cpu_expert_layers") > 0, CASES[i].moves_experts);
        assert_true(snug_result_number(result, "devices.1.left_bytes") < 0.04 * (double)CASES[i].vram);
        size_t embedding = model_find_tensor(&plan.model, "token_embd.weight") - plan.model.tensors;
        assert_true(budget_tensor_bytes(&plan.budget, embedding, GGML_TYPE_Q8_0, BUDGET_CPU) &&
                    budget_tensor_bytes(&plan.budget, embedding, GGML_TYPE_Q8_0, BUDGET_GPU));
        assert_false(budget_allows(&plan.budget, embedding, GGML_TYPE_TQ2_0));
        close_plan(&plan);
    }
}

static void a_mac_fills_one_pool_within_metals_limit(void **state) {
    static const struct {
        uint64_t ram, limit;
        bool all_layers;
        const char *tightest;
    } CASES[] = {{GB * 17 / 10, 2 * GB, true, "devices.0.left_bytes"},
                 {4 * GB, 2 * GB, true, "devices.1.left_bytes"},
                 {4 * GB, GB, false, "devices.1.left_bytes"}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        planned plan;
        make_plan(*state, "llama", (snug_serving){.ram = CASES[i].ram, .vram = CASES[i].limit, .devices = "MTL0"},
                  &plan);
        json_t *result = fill(*state, &plan);
        assert_contains(snug_result_string(result, "command"), "--device MTL0 -ngl ");
        assert_int_equal(snug_result_number(result, "settings.gpu_layers") == 28, CASES[i].all_layers);
        assert_near(snug_result_number(result, "devices.0.integrated_gpu_bytes"),
                    snug_result_number(result, "devices.1.needed_bytes") -
                        snug_result_number(result, "devices.1.margin_bytes"),
                    0);
        assert_true(snug_result_number(result, CASES[i].tightest) < 4e6);
        close_plan(&plan);
    }
}

static void spare_ram_goes_to_saved_states(void **state) {
    planned plan;
    make_plan(*state, "qwen35", (snug_serving){.ram = 6 * GB}, &plan);
    json_t *result = fill(*state, &plan);
    assert_true(snug_result_number(result, "settings.cache_ram") > 1000);
    assert_near(snug_result_number(result, "settings.checkpoints"), 32, 0);
    assert_near(snug_result_number(result, "total.model_bytes"), (double)plan.model.bytes, 1e6);
    close_plan(&plan);
}

static void what_the_user_sets_is_kept(void **state) {
    planned plan;
    make_plan(*state, "qwen3moe",
              (snug_serving){
                  .ram = 8 * GB, .vram = 6 * GB, .cpu_experts = true, .cache_ram = {true, 700}, .cache_type_k = "Q8_0"},
              &plan);
    const char *command = snug_result_string(fill(*state, &plan), "command");
    assert_contains(command, "--n-cpu-moe 12 " NO_MMAP " --cache-ram 700");
    assert_contains(command, "-ctk q8_0");
    close_plan(&plan);
}

static void no_target_means_this_machine_and_no_room_is_an_error(void **state) {
    fixture *test = *state;
    planned plan;
    open_model(test, "llama", &plan);
    assert_ok(test, budget_plan(test->context, &plan.model, &(snug_serving){0}, &plan.budget));
    assert_contains(plan.budget.assumptions.items[0], "RAM is this machine's");
    budget_free(&plan.budget);
    snug_serving small = {.ram = GB, .context_length = {true, 32768}};
    assert_fails(test, budget_plan(test->context, &plan.model, &small, &plan.budget),
                 "leaves no room for weights at -c 32768");
    close_plan(&plan);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(ram_alone_is_filled),
        TEST(placement_goes_from_the_gpu_to_experts_to_layers),
        TEST(a_mac_fills_one_pool_within_metals_limit),
        TEST(spare_ram_goes_to_saved_states),
        TEST(what_the_user_sets_is_kept),
        TEST(no_target_means_this_machine_and_no_room_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
