/* snug ledger from headers alone. */
#include "base/result.h"
#include "support/tiny_model.h"
#include "types/tensor_type.h"

#include <stdlib.h>
#include <string.h>

#define MIB 1048576.0

static void write_large_hybrid(fixture *test) {
    tiny_model_write(test, "m.gguf",
                     (tiny_model_options){.architecture = "qwen35",
                                          .layers = 32,
                                          .width = 4096,
                                          .attention_interval = 4,
                                          .kv_heads = 4,
                                          .head_size = 256,
                                          .state_size = 128,
                                          .inner_size = 4096,
                                          .groups = 16,
                                          .context_length = 262144,
                                          .type = GGML_TYPE_Q4_K,
                                          .header_only = true});
}

static void write_large_experts(fixture *test) {
    tiny_model_write(test, "m.gguf",
                     (tiny_model_options){.architecture = "qwen3moe",
                                          .layers = 12,
                                          .width = 2048,
                                          .experts = 32,
                                          .context_length = 65536,
                                          .type = GGML_TYPE_Q4_K,
                                          .header_only = true});
}

static void a_header_gives_a_published_boot(void **state) {
    fixture *test = *state;
    write_large_hybrid(test);
    json_t *result =
        printed_json(test, run_ok(test, "snug ledger m.gguf -c 524288 --parallel 2 --ram 64GB -dev none --json"));
    assert_near(snug_result_number(result, "total.kv_bytes") / MIB, 16384, 0);
    assert_near(snug_result_number(result, "total.recurrent_bytes") / MIB, 100.5, 0);
    assert_near(snug_result_number(result, "context.kv_bytes_per_token"), 32768, 0);
    assert_near(snug_result_number(result, "context.slot_length"), 262144, 0);
    assert_near(snug_result_number(result, "total.prompt_cache_bytes") / MIB, 8192, 0);
    assert_near(snug_result_number(result, "total.checkpoint_bytes") / MIB, 32 * 100.5, 0);
    assert_near(snug_result_number(result, "total.needed_bytes") + snug_result_number(result, "devices.0.left_bytes"),
                65536 * MIB, 0);
    assert_refused(run(test, "snug ledger m.gguf -c 8192 -np 256 -dev none --memory 4GB"),
                   "13.49 GB of recurrent state");
}

static const char *remedy_of_kind(const json_t *result, const char *kind) {
    size_t index = 0;
    const json_t *remedy = NULL;
    json_array_foreach(json_object_get(result, "remedies"), index, remedy) {
        if (strcmp(snug_result_string(remedy, "kind"), kind) == 0)
            return snug_result_string(remedy, "flags");
    }
    fail_msg("no remedy of the kind %s", kind);
    return "";
}

static void each_remedy_fits_and_goes_no_further_than_it_must(void **state) {
    fixture *test = *state;
    write_large_experts(test);
    static const char FLAGS[] = "m.gguf -c 65536 --ram 32GB --vram 6.5GB -dev CUDA7";
    outcome ran = run(test, "snug ledger %s --json", FLAGS);
    assert_int_equal(ran.status, SNUG_FAIL);
    json_t *result = printed_json(test, ran);
    static const char *const KINDS[] = {"context", "cache_type", "cpu_experts", "gpu_layers"};
    for (size_t i = 0; i < COUNT_OF(KINDS); i++)
        run_ok(test, "snug ledger %s %s", FLAGS, remedy_of_kind(result, KINDS[i]));
    long longest = strtol(remedy_of_kind(result, "context") + strlen("-c "), NULL, 10);
    assert_int_equal(run(test, "snug ledger %s -c %ld", FLAGS, longest + 256).status, SNUG_FAIL);
    long fewest = strtol(remedy_of_kind(result, "cpu_experts") + strlen("--n-cpu-moe "), NULL, 10);
    assert_int_equal(run(test, "snug ledger %s --n-cpu-moe %ld", FLAGS, fewest - 1).status, SNUG_FAIL);
    assert_string_equal(snug_result_string(result, "devices.1.estimated.0"), "compute_bytes");
}

static void the_prompt_cache_is_the_first_thing_to_go(void **state) {
    fixture *test = *state;
    write_large_hybrid(test);
    static const char *const MACHINES[] = {"--ram 14GB", "--ram 6GB"};
    for (size_t i = 0; i < COUNT_OF(MACHINES); i++) {
        outcome ran = run(test, "snug ledger m.gguf -c 8192 -dev none %s --json", MACHINES[i]);
        const char *flags = remedy_of_kind(printed_json(test, ran), "saved_states");
        assert_contains(flags, i ? "--cache-ram 0 --ctx-checkpoints" : "--cache-ram");
        assert_contains(run_ok(test, "snug ledger m.gguf -c 8192 -dev none %s %s", MACHINES[i], flags).out, "It fits");
    }
    assert_contains(run(test, "snug ledger m.gguf -dev none -np 1 -ub 64 --ram 1GB").out,
                    "No one change of flags is enough");
}

static void a_recipe_gives_the_ledger_of_the_file_that_it_makes(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.untied = true});
    write_string("recipe.txt", "ffn_down=q6_k\nffn_=q3_k\n.*=q5_0\n");
    run_ok(test, "llama-quantize --tensor-type-file recipe.txt m.gguf made.gguf q8_0 1");
    json_t *planned =
        printed_json(test, run_ok(test, "snug ledger m.gguf --recipe recipe.txt --ram 16GB -dev none --json"));
    json_t *made = printed_json(test, run_ok(test, "snug ledger made.gguf --ram 16GB -dev none --json"));
    assert_true(json_equal(json_object_get(planned, "total"), json_object_get(made, "total")));

    json_t *foreign =
        printed_json(test, run_ok(test, "snug ledger m.gguf --recipe '.*=iq4_k' --ram 16GB -dev none --json"));
    json_t *same_size = printed_json(
        test, run_ok(test, "snug ledger m.gguf --recipe '.*=q4_k' --ram 16GB -dev none --no-repack --json"));
    assert_near(snug_result_number(foreign, "total.model_bytes"), snug_result_number(same_size, "total.model_bytes"),
                0);
    assert_contains(snug_result_string(foreign, "notes.0"), "ik_llama.cpp");
}

static void the_command_pins_everything_and_quotes_its_words(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "my model.gguf", (tiny_model_options){.architecture = "granitemoe", .header_only = true});
    json_t *result = printed_json(
        test,
        run_ok(test,
               "snug ledger 'my model.gguf' --ram 16GB --vram 8GB -dev CUDA7 -ot 'ffn_(up|gate)=CPU' -cmoe --json"));
    const char *expected =
        "llama-server -m 'my model.gguf' -c 4096 --parallel 4 --kv-unified -b 2048 -ub 512 -ctk f16 -ctv f16 -fa auto "
        "--device CUDA7 -ngl 3 -ot 'ffn_(up|gate)=CPU' --n-cpu-moe 2 "
#ifdef LLAMA_HAS_LOAD_MODE
        "--load-mode mmap "
#endif
        "--cache-ram 8192 --ctx-checkpoints 32 --fit off";
    assert_string_equal(snug_result_string(result, "command"), expected);
}

static void a_servers_command_line_can_be_pasted(void **state) {
    fixture *test = *state;
    write_large_experts(test);
    static const char MACHINE[] = "snug ledger --ram 32GB --vram 8GB -dev CUDA7 --json";
    json_t *pasted = printed_json(
        test, run_ok(test,
                     "%s -m m.gguf --batch_size 4096 --ubatch_size 4096 --ctx-size 8192 --host 127.0.0.1 --port 5000 "
                     "--jinja -ngl 99 -ngld 99 -cram 0 --n-cpu-moe 44 --parallel 1 --threads 2",
                     MACHINE));
    const char *command = snug_result_string(pasted, "command");
    assert_contains(command, "-b 4096 -ub 4096");
    json_t *again = printed_json(test, run_ok(test, "%s %s", MACHINE, strchr(command, ' ')));
    assert_true(json_equal(result_get(again, "total"), result_get(pasted, "total")));
    assert_refused(run(test, "%s", MACHINE), "needs a model");

    outcome ran = run_ok(
        test,
        "%s bin/llama-server -m m.gguf -c 512 --api-key hunter2 -n -1 --no-webui -fit on -a 'my own' --mmap >l.json; "
        "cat l.json",
        MACHINE);
    assert_contains(snug_result_string(printed_json(test, ran), "command"),
                    " --fit off --api-key \"${LLAMA_API_KEY:?}\" -n -1 --no-webui -a 'my own'");
    assert_null(strstr(ran.out, "hunter2"));
    const char *card = run_ok(test, "snug report l.json -o card.md; cat card.md").out;
    assert_contains(card, "--fit off");
    assert_null(strstr(card, "my own"));
}

static void memory_is_counted_as_it_is_sold(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64, .header_only = true});
    json_t *result = printed_json(
        test, run_ok(test, "snug ledger m.gguf --ram 32GB --vram 12g --vram 1.5GiB --vram 3000000000 --json"));
    static const double EXPECTED[] = {32768 * MIB, 12288 * MIB, 1536 * MIB, 3e9};
    for (size_t i = 0; i < COUNT_OF(EXPECTED); i++)
        assert_near(snug_result_number(json_array_get(result_get(result, "devices"), i), "capacity_bytes"), EXPECTED[i],
                    0);
    assert_contains(snug_result_string(result, "command"), "-ts 12288,1536,2861 ");
    result = printed_json(
        test,
        run_ok(test, "snug ledger m.gguf --ram 32GB --vram 8GB --vram 6GB -dev CUDA6,CUDA7 -sm none -mg 1 --json"));
    assert_near(snug_result_number(result, "devices.1.capacity_bytes"), 6144 * MIB, 0);
    assert_contains(snug_result_string(result, "command"), "--device CUDA7 -ngl 3 --");
}

static void bad_settings_are_refused(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 96, .header_only = true});
    static const char *const CASES[][2] = {
        {"-c -5", "-c must lie between"},
        {"-c 99999999999", "-c must lie between"},
        {"-np 0", "--parallel must lie between"},
        {"-np 64 -b 8", "64 slots need"},
        {"-ctk q4_k", "--cache-type-k takes"},
        {"-ctv q8_0 -fa off", "requires flash_attn"},
        {"-fa maybe", "-fa takes"},
        {"-ngl most", "-ngl takes"},
        {"-ot exps", "REGEX=DEVICE"},
        {"-ot '(=CPU'", "missing closing parenthesis"},
        {"-dev none -ot exps=CUDA0", "neither CPU nor a GPU"},
        {"--vram 8GB -ot exps=cpu", "spells RAM as CPU"},
        {"--vram 8GB -ot exps=RAM", "--device CUDA0"},
        {"--vram 8GB -ot exps=GPU", "--device CUDA0"},
        {"--vram 8GB -dev CUDA7 -ot exps=CUDA6", "neither CPU nor a GPU"},
        {"--vram 8GB -dev CUDA7 -ot exps=cuda7", "neither CPU nor a GPU"},
        {"-dev CUDA7", "no GPU called 'CUDA7'"},
        {"--mmproj m.gguf", "not a projector"},
        {"-md absent.gguf", "absent.gguf"},
        {"--recipe ffn_up=q4_k", "rows divisible by 256"},
        {"--verify --log x", "cannot go with --log"},
        {"--verify", "m.gguf"},
        {"--ram 16", "did you mean 16GB?"},
        {"--vram 24576", "did you mean 24576MB?"},
        {"--vram 8GB,8GB", "repeat the flag"},
        {"--vram 8GB --vram 8GB -dev CUDA7", "one for each GPU"},
        {"--vram 8GB -dev CUDA7 -ts 1,1", "more shares"},
        {"--vram 8GB -ts half", "-ts takes"},
        {"--vram 8GB -sm row", "-sm layer"},
        {"--spec-type draft-mtp", "no multi-token prediction layer"},
        {"--lora a.gguf", "cannot size what --lora"},
        {"--port", "needs a value"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_refused(run(test, "snug ledger m.gguf %s", CASES[i][0]), CASES[i][1]);
    run_ok(test, "snug ledger m.gguf --ram 100GB --vram 8GB -dev CUDA7 -ot ffn_up=CUDA7");
    assert_refused(run(test, "snug ledger ."), "has no config.json");
    assert_refused(run(test, "HF_HUB_OFFLINE=1 snug bench Owner/Name"), "not in the cache");
    assert_refused(run(test, "sed 's/llama/lluma/g' m.gguf >new.gguf; snug ledger new.gguf"),
                   "unknown model architecture");
}

/* With a quantized cache, this graph has more nodes than build 9222 makes room for. The escape leaks. */
static void settings_that_crash_llama_cpp_are_an_error_and_no_remedy(void **state) {
    fixture *test = *state;
    if (strcmp(snug_llama_version(), "b9222") != 0)
        skip();
    tiny_model_write(
        test, "m.gguf",
        (tiny_model_options){
            .architecture = "granitemoe", .layers = 24, .experts = 32, .experts_used = 8, .header_only = true});
    static const char LEDGER[] = "ASAN_OPTIONS=detect_leaks=0 snug ledger m.gguf -dev none";
    assert_refused(run(test, "%s -ctk q8_0 -ctv q8_0", LEDGER), "its own tools would crash here");
    outcome ran = run(test, "%s -c 32768 --ram 1100MB", LEDGER);
    assert_int_equal(ran.status, SNUG_FAIL);
    assert_contains(ran.out, "\n  -c ");
    assert_null(strstr(ran.out, "-ctk"));
}

static void weights_that_leave_the_gpu_take_the_prompt_caches_room(void **state) {
    fixture *test = *state;
    write_large_experts(test);
    static const char FLAGS[] = "m.gguf -c 8192 --vram 3GB -dev CUDA7";
    json_t *roomy = printed_json(test, run(test, "snug ledger %s --ram 64GB --margin 1MB --json", FLAGS));
    assert_near(snug_result_number(roomy, "devices.0.margin_bytes"), 1e6, 0);
    const char *tight = pool_format(&test->memory, "%s --margin 1MB --ram %.0f", FLAGS,
                                    snug_result_number(roomy, "devices.0.needed_bytes") + 1e7);
    const char *flags = remedy_of_kind(printed_json(test, run(test, "snug ledger %s --json", tight)), "cpu_experts");
    assert_contains(flags, "--cache-ram 0");
    run_ok(test, "snug ledger %s %s", tight, flags);
}

/* The ledger of a log in which the weights of `gpu` lie in the buffer `name`, and those in RAM in `host`. */
static json_t *with_log(fixture *test, const json_t *planned, const char *gpu, const char *name, const char *host) {
    const char *log =
        pool_format(&test->memory,
                    "load: using device %s (Example) (unknown id) - 8000 MiB free\n"
                    "load_tensors: %s model buffer size = %.2f MiB\nload_tensors: %s model buffer size = %.2f MiB\n"
                    "llama_kv_cache: %s KV buffer size = %.2f MiB\nllama_context: CPU output buffer size = %.2f MiB\n",
                    gpu, host, snug_result_number(planned, "devices.0.model_bytes") / MIB, name,
                    snug_result_number(planned, "devices.1.model_bytes") / MIB, name,
                    snug_result_number(planned, "devices.1.kv_bytes") / MIB,
                    snug_result_number(planned, "total.output_bytes") / MIB);
    write_string("boot.log", log);
    return printed_json(test, run(test, "snug ledger m.gguf --log boot.log --ram 32GB --json"));
}

static double measured_weights(const json_t *result, const char *name) {
    size_t index = 0;
    const json_t *row = NULL;
    json_array_foreach(result_get(result, "measured.buffers"), index, row) {
        if (strcmp(snug_result_string(row, "kind"), "model") == 0 && strcmp(snug_result_string(row, "name"), name) == 0)
            return snug_result_number(row, "measured_bytes");
    }
    return 0;
}

static void no_buffer_of_a_log_is_dropped(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 64, .header_only = true});
    write_string("boot.log", "0.01 I llama_dsv4_comp_state:  CPU DSV4 csa state buffer size = 3.00 MiB\n"
                             "0.01 I llama_dsv4_comp_state:  CPU DSV4 hca state buffer size = 4.00 MiB\n"
                             "0.01 I llama_adapter_lora_init_impl: CPU LoRA buffer size = 20.00 MiB\n"
                             "0.01 I llama_memory_novel: CPU some novel buffer size = 10.00 MiB\n");
    const char *shown = run(test, "snug ledger m.gguf --log boot.log -c 256 --json | tr -d ' \\n'").out;
    assert_contains(shown, "\"recurrent\",\"name\":\"CPU\",\"projected_bytes\":0,\"measured_bytes\":7340032");
    assert_contains(shown, "\"other\",\"name\":\"CPU\",\"projected_bytes\":0,\"measured_bytes\":31457280");
    run_ok(test, "seq -f 'load: RPC%%g model buffer size = 1.00 MiB' 500 >boot.log");
    assert_refused(run(test, "snug ledger m.gguf --log boot.log"), "more buffers than snug can count");
}

static void a_logs_buffers_count_on_their_devices_or_are_named(void **state) {
    static const char *const PLACED[][3] = {
        {"MTL0", "MTL0_Mapped", "CPU_Mapped"},   {"MTL0", "MTL0_Private", "CPU_KLEIDIAI"},
        {"CUDA7", "CUDA7_Split", "CUDA_Host"},   {"SYCL0", "SYCL_Split", "AMX"},
        {"HTP0", "HTP0-REPACK", "CPU_REPACK"},   {"GPUOpenCL", "OpenCL", "CPU"},
        {"RPC0", "RPC1[example:50052]", "zDNN"}, {"OPENVINO0", "OPENVINO0", "OPENVINO0_HOST"},
    };
    static const char *const UNPLACED[] = {"MTL1", "MTL10_Mapped", "MTL1_Novel", "CUDA_Split", "Meta(MTL1,MTL2)"};
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 1024, .header_only = true});
    json_t *planned = printed_json(test, run_ok(test, "snug ledger m.gguf --ram 32GB --vram 8GB -dev CUDA7 --json"));
    for (size_t i = 0; i < COUNT_OF(PLACED); i++) {
        json_t *result = with_log(test, planned, PLACED[i][0], PLACED[i][1], PLACED[i][2]);
        if (!json_is_true(result_get(result, "measured.agrees")))
            fail_msg("%s or %s is misplaced", PLACED[i][1], PLACED[i][2]);
        assert_int_equal(json_array_size(result_get(result, "notes")), 1);
    }
    for (size_t i = 0; i < COUNT_OF(UNPLACED); i++) {
        json_t *result = with_log(test, planned, i ? "MTL1" : "MTL0", UNPLACED[i], "CPU");
        assert_string_equal(snug_result_string(result, "verdict"), "FAIL");
        assert_contains(snug_result_string(result, "notes.1"), UNPLACED[i]);
        assert_near(measured_weights(result, "CPU"), snug_result_number(planned, "devices.0.model_bytes"), 0.01 * MIB);
        assert_near(measured_weights(result, UNPLACED[i]), snug_result_number(planned, "devices.1.model_bytes"),
                    0.01 * MIB);
    }
}

static void fit_is_advised_only_where_it_succeeds(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "my model.gguf", (tiny_model_options){.layers = 4});
    static const char FLAGS[] = "-dev none -c 256 -np 1 -ub 32 --cache-ram 0 --margin 1MB";
    json_t *roomy = printed_json(test, run_ok(test, "snug ledger 'my model.gguf' %s --ram 8GB --json", FLAGS));
    double weights = snug_result_number(roomy, "total.model_bytes"),
           rest = snug_result_number(roomy, "total.needed_bytes") - weights;
    const char *tight = pool_format(&test->memory, "%s --ram %.0f", FLAGS, rest + weights / 4);
    const char *command = snug_result_string(
        printed_json(test, run(test, "snug ledger 'my model.gguf' %s --json", tight)), "fit_command");
    assert_non_null(command);
    assert_contains(run(test, "snug ledger 'my model.gguf' %s", tight).out, command);
    assert_contains(run_ok(test, "%s --tokens 256 --row-length 64 --held-out-tokens 128 --effort fast", command).out,
                    "It fits");

    run_ok(test, "head -c 200000 'my model.gguf' >header.gguf");
    outcome hopeless[] = {run(test, "snug ledger header.gguf %s", tight),
                          run(test, "snug ledger 'my model.gguf' %s --ram %.0f", FLAGS, rest + weights / 32),
                          run(test, "snug ledger 'my model.gguf' %s --ram 20MB", FLAGS)};
    for (size_t i = 0; i < COUNT_OF(hopeless); i++) {
        assert_contains(hopeless[i].out, "No one change of flags is enough");
        assert_null(strstr(hopeless[i].out, "snug fit"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_header_gives_a_published_boot),
        TEST(each_remedy_fits_and_goes_no_further_than_it_must),
        TEST(the_prompt_cache_is_the_first_thing_to_go),
        TEST(a_recipe_gives_the_ledger_of_the_file_that_it_makes),
        TEST(the_command_pins_everything_and_quotes_its_words),
        TEST(a_servers_command_line_can_be_pasted),
        TEST(memory_is_counted_as_it_is_sold),
        TEST(bad_settings_are_refused),
        TEST(settings_that_crash_llama_cpp_are_an_error_and_no_remedy),
        TEST(weights_that_leave_the_gpu_take_the_prompt_caches_room),
        TEST(no_buffer_of_a_log_is_dropped),
        TEST(a_logs_buffers_count_on_their_devices_or_are_named),
        TEST(fit_is_advised_only_where_it_succeeds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
