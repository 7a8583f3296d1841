/* The ledger against real boots of llama-server. */
#include "base/result.h"
#include "format/model_writer.h"
#include "support/server.h"
#include "support/tiny_model.h"
#include "support/vulkan.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB 1048576.0

typedef struct {
    const char *architecture, *flags;
} setting;

/* Large enough that a misplaced layer or cache is well over 1 MiB. */
static void write_model(fixture *test, const char *architecture) {
    tiny_model_write(test, "m.gguf",
                     (tiny_model_options){.architecture = architecture,
                                          .layers = 4,
                                          .context_length = 65536,
                                          .state_size = 128,
                                          .inner_size = 512,
                                          .groups = 2});
}

typedef outcome booter(fixture *test, const char *flags);

static outcome verify(fixture *test, const char *flags) {
    return run(test, "snug ledger m.gguf --verify --json -t 1 --cache-ram 64 -dev none %s", flags);
}

/* The software GPU takes minutes to compile its kernels, so the server is stopped once it has all its buffers. */
static void log_a_boot(fixture *test, const char *flags) {
    int port = 0;
    close(loopback_listen(&port));
    run(test,
        ": >boot.log; GGML_VK_VISIBLE_DEVICES=%s llama-server -m m.gguf --host 127.0.0.1 --port %d -t 1 -lv 4 --fit "
        "off %s >boot.log 2>&1 &\n"
        "while kill -0 $! && ! grep -q 'reserve took' boot.log; do sleep 0.05; done; kill -9 $!; wait",
        strstr(flags, "Vulkan1") ? "0,0" : "0", port, flags);
}

static outcome allocate_on_gpu(fixture *test, const char *flags) {
    log_a_boot(test, flags);
    return run(test, WITH_VULKAN "snug ledger m.gguf --log boot.log --json --cache-ram 64 %s", flags);
}

static json_t *check_boot(fixture *test, booter *boot, const char *flags) {
    outcome ran = boot(test, flags);
    json_t *result = printed_json(test, ran), *rows = result_get(result, "measured.buffers"), *row = NULL;
    size_t index = 0;
    json_array_foreach(rows, index, row) {
        double difference = snug_result_number(row, "measured_bytes") - snug_result_number(row, "projected_bytes");
        if (!json_is_true(json_object_get(row, "estimated")) && !(difference <= MIB && difference >= -MIB))
            fail_msg("%s: %s %s is off by %.2f MiB", flags, snug_result_string(row, "name"),
                     snug_result_string(row, "kind"), difference / MIB);
    }
    assert_true(json_array_size(rows) >= 4);
    assert_int_equal(ran.status, 0);
    return result;
}

static void check_boots(fixture *test, booter *boot, const setting *settings, size_t count) {
    double largest = 0;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || strcmp(settings[i].architecture, settings[i - 1].architecture) != 0)
            write_model(test, settings[i].architecture);
        json_t *result = check_boot(test, boot, settings[i].flags);
        largest = MAX(largest, snug_result_number(result, "measured.largest_difference_bytes"));
        assert_int_equal(json_array_size(result_get(result, "total.estimated")), 1); /* the program alone */
    }
    print_message("%zu boots: the largest difference is %.3f MiB\n", count, largest / MIB);
}

static void buffers_match_on_the_cpu(void **state) {
    static const setting SETTINGS[] = {
        {"llama", "-c 8192"},
        {"llama", "-c 10000 -np 3 -ub 100 -fa off --no-mmap"},
        {"llama", "-c 32768 -np 2 -kvu -ctk q8_0 -ctv q4_0 -b 128"},
        {"qwen3", "-c 4096 -np 1 -ctk bf16 -ctv f32 -ub 256"},
        {"granitemoe", "-c 16384 -np 8 -ub 128"},
        {"qwen3moe", "-c 8192 -ctk q5_1 -ctv q8_0 -ub 64 -fa on"},
        {"gemma3", "-c 16384 -np 2 -ub 256"},
        {"gemma3", "-c 16384 --swa-full -ctk q4_0 -ub 64"},
        {"gpt-oss", "-c 16384 -ub 128"},
        {"deepseek2", "-c 8192 -ub 128"},
        {"deepseek2", "-c 8192 -np 2 -fa off -ub 128"},
        {"glm-dsa", "-c 8192 -ctk q8_0 -ctv q8_0 -ub 64"},
        {"qwen35", "-c 16384 -np 16 -ub 128"},
        {"qwen35", "-c 16384 -ctk q8_0 -ctv q8_0 -ub 64"},
        {"granitehybrid", "-c 16384 -np 8 -ub 128"},
        {"gemma4", "-c 16384 -np 2 -ub 64"},
        {"qwen35moe", "-c 16384 -np 8 -ub 64"},
#ifdef GGML_HAS_DSV4
        {"deepseek4", "-c 65536 -np 32 -ub 64"},
        {"deepseek4", "-c 65536 -ctk q8_0 -ctv q8_0 -ub 64"},
#endif
    };
    check_boots(*state, verify, SETTINGS, COUNT_OF(SETTINGS));
}

static void buffers_match_when_split_with_a_gpu(void **state) {
    static const setting SETTINGS[] = {
        {"llama", "-c 8192"},
        {"llama", "-c 8192 -ngl 3"},
        {"llama", "-c 8192 -np 2 -ngl 2 --no-mmap -ot 'blk\\.0\\.ffn=Vulkan0,blk\\.3\\.attn_q=CPU'"},
        {"llama", "-c 8192 -nkvo"},
        {"granitemoe", "-c 8192 --n-cpu-moe 3"},
        {"gemma3", "-c 16384 -ngl 4 -ctk q8_0 -ctv q8_0"},
        {"deepseek2", "-c 4096 --cpu-moe --no-mmap"},
        {"qwen35", "-c 8192 -np 8 -ngl 3"},
        {"qwen35", "-c 8192 -ngl 0 -fa off -ub 32"},
    };
    require_vulkan(*state);
    check_boots(*state, allocate_on_gpu, SETTINGS, COUNT_OF(SETTINGS));
}

/* A one-block vision encoder of Gemma 3's kind, all zeros. */
static void write_projector(fixture *test) {
    enum { WIDTH = 256 };
    static const struct {
        const char *name;
        int dimensions;
        int64_t shape[4];
    } TENSORS[] = {
        {"v.patch_embd.weight", 4, {14, 14, 3, WIDTH}},  {"v.position_embd.weight", 2, {WIDTH, 256}},
        {"v.blk.0.attn_q.weight", 2, {WIDTH, WIDTH}},    {"v.blk.0.attn_k.weight", 2, {WIDTH, WIDTH}},
        {"v.blk.0.attn_v.weight", 2, {WIDTH, WIDTH}},    {"v.blk.0.attn_out.weight", 2, {WIDTH, WIDTH}},
        {"v.blk.0.ffn_up.weight", 2, {WIDTH, 1024}},     {"v.blk.0.ffn_down.weight", 2, {1024, WIDTH}},
        {"mm.input_projection.weight", 2, {256, WIDTH}}, {"mm.soft_emb_norm.weight", 1, {WIDTH}},
    };
    static const struct {
        const char *name;
        uint32_t value;
    } KEYS[] = {{"image_size", 224},     {"patch_size", 14}, {"embedding_length", WIDTH}, {"feed_forward_length", 1024},
                {"projection_dim", 256}, {"block_count", 1}, {"attention.head_count", 4}};
    model_writer writer = {.memory = {.context = test->context}};
    model_set_string(&writer, "general.architecture", "clip");
    model_set_string(&writer, "clip.projector_type", "gemma3");
    model_set_bool(&writer, "clip.has_vision_encoder", true);
    model_set_f32(&writer, "clip.vision.attention.layer_norm_epsilon", 1e-6f);
    model_set_array(&writer, "clip.vision.image_mean", GGUF_TYPE_FLOAT32, (float[]){0.5f, 0.5f, 0.5f}, 3, 4);
    model_set_array(&writer, "clip.vision.image_std", GGUF_TYPE_FLOAT32, (float[]){0.5f, 0.5f, 0.5f}, 3, 4);
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        model_set_u32(&writer, pool_format(&test->memory, "clip.vision.%s", KEYS[i].name), KEYS[i].value);
    for (size_t i = 0; i < COUNT_OF(TENSORS); i++)
        model_add_tensor(&writer, TENSORS[i].name, GGML_TYPE_F32, TENSORS[i].dimensions, TENSORS[i].shape);
    output_file file = {0};
    assert_ok(test, output_open(test->context, "projector.gguf", &file) && model_write_header(&writer, &file) &&
                        output_resize(&file, model_writer_file_bytes(&writer)) && output_commit(&file));
    output_close(&file);
    model_writer_free(&writer);
}

static const json_t *row_of(const json_t *result, const char *owner, const char *kind) {
    size_t index = 0;
    const json_t *row = NULL;
    json_array_foreach(result_get(result, "measured.buffers"), index, row) {
        if (strcmp(snug_result_string(row, "of"), owner) == 0 && strcmp(snug_result_string(row, "kind"), kind) == 0)
            return row;
    }
    fail_msg("no %s buffer of the %s", kind, owner);
    return NULL;
}

static void a_draft_and_a_projector_are_counted(void **state) {
    fixture *test = *state;
    write_model(test, "llama");
    write_projector(test);
    tiny_model_write(test, "draft.gguf", (tiny_model_options){0});
    json_t *result = check_boot(test, verify, "-c 8192 -ub 64 -ctk q8_0 -md draft.gguf --mmproj projector.gguf");
    assert_near(snug_result_number(row_of(result, "draft", "kv"), "measured_bytes"), 8 * MIB, 0);
    assert_true(snug_result_number(row_of(result, "projector", "model"), "measured_bytes") > 4 * MIB);
    const json_t *work = row_of(result, "projector", "compute");
    assert_true(json_is_true(json_object_get(work, "estimated")));
    assert_near(snug_result_number(work, "projected_bytes") / snug_result_number(work, "measured_bytes"), 2, 1);
}

static void resident_memory_is_sampled_and_stays_under_the_projection(void **state) {
    fixture *test = *state;
    write_model(test, "llama");
    json_t *resident = result_get(check_boot(test, verify, "-c 65536 -ub 64"), "measured.resident");
    assert_true(json_array_size(json_object_get(resident, "samples")) >= 2);
    assert_true(snug_result_number(resident, "peak_bytes") > 128 * MIB); /* the cache alone */
    assert_true(snug_result_number(resident, "peak_bytes") < snug_result_number(resident, "projected_bytes"));
    assert_refused(run(test, "snug ledger m.gguf -c 256 --verify --server ./absent"), "cannot run ./absent");
    assert_refused(run(test, "snug ledger m.gguf -c 256 --verify --server false"), "stopped before it was ready");
}

static void a_log_gives_the_settings_and_shows_a_mismatch(void **state) {
    fixture *test = *state;
    write_model(test, "gemma3");
    run_ok(test, "llama-gguf-split --split-max-tensors 20 m.gguf part");
    test_server server = server_start(
        test, "-m part-00001-*.gguf -dev none -c 12000 -np 3 -ub 128 -ctk q8_0 -cram 100 -v --log-colors on");
    server_stop(&server);
    run_ok(test, "cat %1$s %1$s | sed 's/$/\\r/' >twice.log", server.log_path);
    json_t *result = printed_json(test, run_ok(test, "snug ledger part-00002-*.gguf --log twice.log --json"));
    assert_near(snug_result_number(result, "total.prompt_cache_bytes"), 100 * MIB, 0);
    const char *sum =
        run_ok(test, "grep -ao 'KV buffer size = *[0-9.]*' %s | awk '{sum += $5} END {print sum}'", server.log_path)
            .out;
    assert_near(snug_result_number(result, "total.kv_bytes") / MIB, strtod(sum, NULL), 0.02);

    outcome wrong = run(test, "snug ledger m.gguf --log twice.log -ctk f16");
    assert_int_equal(wrong.status, SNUG_FAIL);
    assert_contains(wrong.out, "They differ by up to");
    write_string("quiet.log", "main: model loaded\n");
    assert_refused(run(test, "snug ledger m.gguf --log quiet.log"), "-lv 4");
    assert_refused(run(test, "iconv -f LATIN1 -t UTF-16 twice.log > wide.log; snug ledger m.gguf --log wide.log"),
                   "is UTF-16");
}

static void an_absent_gpu_is_estimated_close_to_a_real_one(void **state) {
    fixture *test = *state;
    require_vulkan(test);
    write_model(test, "granitemoe");
    static const char FLAGS[] = "m.gguf -c 16384 --n-cpu-moe 2 --vram 1GB --json";
    json_t *real = printed_json(test, run_ok(test, WITH_VULKAN "snug ledger %s", FLAGS));
    json_t *absent = printed_json(test, run_ok(test, "snug ledger %s -dev CUDA7", FLAGS));
    assert_true(json_is_true(result_get(real, "devices.1.present")) &&
                json_is_false(result_get(absent, "devices.1.present")));
    static const char *const EXACT[] = {"devices.0.model_bytes", "devices.1.model_bytes", "devices.0.kv_bytes",
                                        "devices.1.kv_bytes"};
    for (size_t i = 0; i < COUNT_OF(EXACT); i++)
        assert_near(snug_result_number(absent, EXACT[i]), snug_result_number(real, EXACT[i]), 0.01 * MIB);
    assert_near(snug_result_number(absent, "devices.1.compute_bytes") /
                    snug_result_number(real, "devices.1.compute_bytes"),
                1, 0.25);
}

static outcome read_log_alone(fixture *test, const char *flags) {
    return run(test, "%s snug ledger m.gguf --log boot.log --json --cache-ram 64", flags);
}

/* The one software device serves as two. */
static void layers_fall_on_two_gpus_as_in_the_server(void **state) {
    fixture *test = *state;
    require_vulkan(test);
    write_model(test, "qwen35");
    log_a_boot(test, "-c 8192 -ub 64 -dev Vulkan0,Vulkan1 -ts 1,3");
    json_t *present = check_boot(test, read_log_alone, "GGML_VK_VISIBLE_DEVICES=0,0");
    assert_int_equal(json_array_size(result_get(present, "total.estimated")), 1);
    assert_contains(snug_result_string(present, "command"), "-ts 2,3 ");
    check_boot(test, read_log_alone, "");
    json_t *absent =
        printed_json(test, run_ok(test, "snug ledger m.gguf -c 8192 -ub 64 --ram 32GB --vram 1GB --vram 3GB --json"));
    static const char *const EXACT[] = {"devices.1.model_bytes",     "devices.2.model_bytes",
                                        "devices.1.kv_bytes",        "devices.2.kv_bytes",
                                        "devices.1.recurrent_bytes", "devices.2.recurrent_bytes"};
    for (size_t i = 0; i < COUNT_OF(EXACT); i++)
        assert_near(snug_result_number(absent, EXACT[i]), snug_result_number(present, EXACT[i]), 0.01 * MIB);
}

static void drafting_with_the_models_own_layer_is_counted(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf",
                     (tiny_model_options){"qwen35", .layers = 4, .context_length = 65536, .state_size = 128,
                                          .inner_size = 512, .predicts_ahead = true});
    static const char FLAGS[] = "-c 16384 -ub 64 -ctk q8_0";
    json_t *plain = printed_json(test, run_ok(test, "snug ledger m.gguf -dev none --ram 32GB --json %s", FLAGS));
    json_t *result =
        check_boot(test, verify, pool_format(&test->memory, "%s --spec-type draft-mtp --spec-draft-n-max 2", FLAGS));
    assert_true(snug_result_number(result, "total.draft_bytes") > 4 * MIB);
    assert_near(snug_result_number(result, "total.recurrent_bytes"),
                3 * snug_result_number(plain, "total.recurrent_bytes"), 0.05 * MIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(buffers_match_on_the_cpu),
        TEST(buffers_match_when_split_with_a_gpu),
        TEST(layers_fall_on_two_gpus_as_in_the_server),
        TEST(drafting_with_the_models_own_layer_is_counted),
        TEST(a_draft_and_a_projector_are_counted),
        TEST(resident_memory_is_sampled_and_stays_under_the_projection),
        TEST(a_log_gives_the_settings_and_shows_a_mismatch),
        TEST(an_absent_gpu_is_estimated_close_to_a_real_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
