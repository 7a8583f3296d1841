/* snug fit to a machine, on tiny models. */
#include "base/result.h"
#include "support/server.h"
#include "support/tiny_model.h"
#include "support/vulkan.h"

#include <ggml.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define FIT "snug fit m.gguf -o out.gguf --force --work work --tokens 256 --row-length 64 --held-out-tokens 128 "

/* What a device needs beside its weights, by the ledger of a fit with room to spare. */
static double overhead(const json_t *result, int device) {
    const json_t *entry = json_array_get(result_get(result, "ledger.devices"), device);
    return snug_result_number(entry, "needed_bytes") - snug_result_number(entry, "model_bytes") -
           snug_result_number(entry, "second_head_bytes");
}

static json_t *fit(fixture *test, const char *flags) {
    json_t *result = printed_json(test, run_ok(test, FIT "--json %s", flags));
    assert_true(json_is_true(result_get(result, "ledger.fits")));
    return result;
}

static void the_file_fills_the_ram_and_its_command_serves(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.type = GGML_TYPE_BF16});
    static const char FLAGS[] = "-c 1024 -ub 64 --margin 20MB --cache-ram 0";
    json_t *roomy = fit(test, pool_format(&test->memory, "%s --ram 1GB --types bf16", FLAGS));
    double whole = snug_result_number(roomy, "ledger.total.model_bytes");
    assert_true(snug_result_number(roomy, "output.bits_per_weight") >= 16);
    double ram = 0;
    json_t *result = NULL;
    static const double SHARES[] = {0.9, 0.45};
    for (size_t i = 0; i < COUNT_OF(SHARES); i++) {
        ram = overhead(roomy, 0) + SHARES[i] * whole;
        result = fit(test, pool_format(&test->memory, "%s --ram %.0f", FLAGS, ram));
        assert_true(snug_result_number(result, "ledger.devices.0.left_bytes") < (1 << 18) + 0.05 * whole);
    }

    const char *command = snug_result_string(result, "ledger.command");
    assert_contains(command, "-c 1024 ");
    assert_contains(command, "--cache-ram 0 --ctx-checkpoints 2 --fit off");
    test_server server = server_start(test, "%s --grammar 'root ::= [a-z ]+'", strchr(command, ' '));
    run_ok(test, "snug bench %s --rounds 1 -n 2", server.url);
    double peak = 1024 * strtod(run_ok(test, "awk '/VmHWM/ {print $2}' /proc/%d/status", server.process).out, NULL);
    server_stop(&server);
    assert_true(peak > 0.5 * ram && peak < ram);
}

static void experts_go_to_the_cpu_and_the_gpu_agrees(void **state) {
    fixture *test = *state;
    require_vulkan(test);
    tiny_model_write(test, "m.gguf",
                     (tiny_model_options){.architecture = "qwen3moe", .experts = 8, .type = GGML_TYPE_BF16});
    static const char FLAGS[] = "-c 512 -ub 32 --ram 2GB --margin 1MB --json";
    json_t *roomy = printed_json(test, run_ok(test, WITH_VULKAN FIT "%s --vram 1GB --types bf16", FLAGS));
    assert_near(snug_result_number(roomy, "ledger.settings.cpu_expert_layers"), 0, 0);
    double vram = overhead(roomy, 1) + 0.25 * snug_result_number(roomy, "ledger.devices.1.model_bytes");
    json_t *result = printed_json(test, run_ok(test, WITH_VULKAN FIT "%s --vram %.0f", FLAGS, vram));
    assert_true(json_is_true(result_get(result, "ledger.fits")));
    assert_contains(snug_result_string(result, "ledger.command"), "--device Vulkan0 -ngl 3 --n-cpu-moe ");

    /* Experts pinned a megabyte wider than planned take that from the GPU, whose own weights give way. */
    result = printed_json(
        test, run_ok(test, WITH_VULKAN FIT "%s -cmoe --recipe blk.0.ffn_down_exps=f32 --vram %.0f", FLAGS, vram + 1e6));
    assert_true(json_is_true(result_get(result, "ledger.fits")));
    assert_true(snug_result_number(result, "ledger.devices.1.model_bytes") < 0.9 * (1 << 20));
}

/* As one choice, each such pair would draw on both budgets, and the knapsack would try every combination of them. */
static void a_gate_and_its_up_projection_may_live_apart(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 16, .width = 64, .type = GGML_TYPE_BF16});
    static const char FLAGS[] = "-c 256 -ub 32 -dev CUDA7 -ot ffn_up=CPU --ram 2GB --margin 1MB --json";
    json_t *roomy = printed_json(test, run_ok(test, "snug ledger m.gguf %s --cache-ram 0 --vram 1GB", FLAGS));
    double vram =
        snug_result_number(roomy, "devices.1.needed_bytes") - 0.15 * snug_result_number(roomy, "devices.1.model_bytes");
    json_t *result = printed_json(test, run_ok(test, "timeout 100 " FIT "%s --vram %.0f", FLAGS, vram));
    assert_true(json_is_true(result_get(result, "ledger.fits")));
    assert_true(snug_result_number(result, "kinds.ffn_gate.bytes") < snug_result_number(result, "kinds.ffn_up.bytes"));
}

static void each_of_several_gpus_is_filled(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 8, .width = 128, .type = GGML_TYPE_BF16});
    static const char FLAGS[] = "-c 256 -ub 32 -dev CUDA6,CUDA7 --ram 2GB --margin 1MB --cache-ram 0";
    json_t *roomy = printed_json(test, run_ok(test, "snug ledger m.gguf %s --vram 1GB --json", FLAGS));
    double rest = snug_result_number(roomy, "devices.2.compute_bytes") + 1e6 + (1 << 18);
    double layers = 0.45 * (snug_result_number(roomy, "devices.1.model_bytes") +
                            snug_result_number(roomy, "devices.2.model_bytes")) +
                    snug_result_number(roomy, "total.kv_bytes");
    json_t *result = fit(test, pool_format(&test->memory, "%s --vram %.0f --vram %.0f", FLAGS, rest + 0.25 * layers,
                                           rest + 0.75 * layers));
    assert_contains(snug_result_string(result, "ledger.command"), "--device CUDA6,CUDA7 -ngl 9 -ts 2,7 ");
    assert_true(snug_result_number(result, "ledger.devices.1.left_bytes") < (1 << 18) + 0.05 * layers);
    assert_true(snug_result_number(result, "ledger.devices.2.left_bytes") < (1 << 18) + 0.05 * layers);
}

static void no_target_means_this_machine(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64, .type = GGML_TYPE_BF16});
    outcome ran = run_ok(test, FIT);
    const char *shown = ran.out;
    assert_contains(ran.err, "The original already fits this machine. snug makes Q8_0");
    assert_true(strstr(ran.err, "already fits") < strstr(ran.err, "Estimate"));
    assert_contains(run_ok(test, "snug recipe show out.gguf").out, "=q8_0");
    assert_near(snug_result_number(fit(test, ""), "output.bits_per_weight"), 8.5, 1);
    assert_contains(shown, "RAM is this machine's, or its container's limit");
    assert_contains(shown, "The context is 4096 tokens");
    assert_contains(shown, "Start it with:\n  llama-server -m out.gguf -c 4096 ");
}

static void a_modelfile_has_the_plans_settings(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64, .type = GGML_TYPE_BF16});
    json_t *result = fit(test, "--modelfile --ram 2GB --vram 1GB -c 1024 -np 2 -ub 64 --port 5000");
    assert_contains(snug_result_string(result, "ledger.command"), "--fit off --port 5000");
    assert_string_equal(run_ok(test, "cat out.Modelfile").out,
                        "FROM ./out.gguf\nPARAMETER num_ctx 512\nPARAMETER num_batch 64\n"
                        "PARAMETER use_mmap false\nPARAMETER num_gpu 3\n");
    assert_refused(run(test, "rm out.gguf; snug fit -m m.gguf -o out.gguf --modelfile"), "out.Modelfile");
    assert_refused(run(test, FIT "--modelfile --split-max-size 1MB"), "one whole file");
    assert_string_equal(run_ok(test, FIT "--modelfile --bpw 6 >&2 && cat out.Modelfile").out, "FROM ./out.gguf\n");
}

static void a_machine_without_room_is_refused_before_calibration(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.type = GGML_TYPE_BF16});
    assert_refused(run(test, FIT "--ram 30MB"), "leaves no room for weights");
    assert_refused(run(test, FIT "--size 1MB -ctk q8_0"), "give one target");
    assert_refused(run(test, FIT "--ram 1GB -ctk q9"), "--cache-type-k takes");
    run_ok(test, "test ! -e out.gguf -a -z \"$(ls work 2>/dev/null)\"");
}

static void a_tensor_pays_for_the_activations_of_its_device(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.type = GGML_TYPE_BF16});
    static const char *const PLACES[] = {"", "-dev CUDA7 --vram 1GB -ot ffn_up=CPU", "-dev CUDA7 --vram 1GB"};
    double last = INFINITY;
    for (size_t i = 0; i < COUNT_OF(PLACES); i++) {
        json_t *result =
            fit(test, pool_format(&test->memory, "--types q6_k -c 256 -ub 32 --ram 2GB --margin 1MB %s", PLACES[i]));
        assert_string_equal(snug_result_string(result, "settings.activations"), i == 2 ? "float" : "q8");
        assert_true(snug_result_number(result, "predicted_kld") < last);
        last = snug_result_number(result, "predicted_kld");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_file_fills_the_ram_and_its_command_serves),
        TEST(experts_go_to_the_cpu_and_the_gpu_agrees),
        TEST(a_gate_and_its_up_projection_may_live_apart),
        TEST(each_of_several_gpus_is_filled),
        TEST(no_target_means_this_machine),
        TEST(a_modelfile_has_the_plans_settings),
        TEST(a_machine_without_room_is_refused_before_calibration),
        TEST(a_tensor_pays_for_the_activations_of_its_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
