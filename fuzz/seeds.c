/* Writes the fuzzer's first inputs into BUILD/fuzz-seeds/PARSER, with snug's own writers where it has one. The files
 * that those inputs name lie beside the folders, or in folders whose names end in .d. */
#include "seeds.h"

#include "base/output_partial.h"
#include "curvature/checkpoint.h"
#include "gate/run.h"
#include "harness.h"
#include "support/results.h"
#include "support/tiny_checkpoint.h"
#include "support/tiny_model.h"
#include "work/journal.h"

#include <unistd.h>

static void write_by_commands(fixture *test) {
    tiny_model_write(test, "model.gguf", (tiny_model_options){.width = 32, .layers = 1, .type = GGML_TYPE_Q8_0});
    tiny_model_write(test, "experts.gguf", (tiny_model_options){.architecture = "qwen3moe", .width = 32, .layers = 1});
    tiny_model_write(test, "gguf/header", (tiny_model_options){.architecture = "qwen35", .header_only = true});
    write_string("text.txt", "A ferry left the harbour at dawn, and was back before the tide had turned.");
    run_ok(test,
           "set -e; snug panel build model.gguf text.txt -c 8 --tokens 16 -o panel/stored; "
           "snug panel export panel/stored -o plan.json; cp plan.json panel/plan; cp panel/stored records; "
           "snug capture model.gguf --panel panel/stored -o capture/whole; "
           "snug capture model.gguf --text text.txt -c 8 --tokens 8 --format llama-perplexity -o base_file/whole; "
           "snug imatrix make experts.gguf -f text.txt -c 8 -o imatrix_gguf/whole; "
           "snug imatrix convert imatrix_gguf/whole --format dat -o imatrix_dat/whole; "
           "snug recipe show model.gguf > recipe/shown; cp model.gguf imatrix_gguf/whole gguf; "
           "llama-completion -m model.gguf -c 64 -n 1 -p a -no-cnv -v 2>&1 | "
           "grep -aE 'buffer|n_ctx|n_.*batch|n_seq|flash|offload|device|K \\(|load_model' > server_log/boot");
}

static void write_selection(fixture *test) {
    panel rows;
    model_writer writer = {.memory = {.context = test->context}};
    assert_ok(test, panel_load(test->context, "panel/stored", &rows) &&
                        gate_record_choosing_rows(&test->memory, &rows, true, NULL, &writer));
    const model_file keys = {.entries = writer.entries, .entry_count = writer.entry_count};
    write_string("selection/whole", model_string(&keys, "snug.selection", &test->memory));
    pool_free(&writer.memory);
    panel_free(&rows);
}

static void write_dumps(fixture *test) {
    digest hash;
    assert_ok(test, panel_hash_tokens(test->context, (token_row){(const int32_t[]){0, 1, 2}, 3}, &hash));
    const float zeros[12] = {0};
    write_bytes("rank.bf16", zeros, sizeof zeros / 2);
    write_string("dump_plan/whole",
                 pool_format(&test->memory,
                             "{\"bf16_files\":[{\"path\":\"rank.bf16\",\"rank\":0,\"shape\":[3,4]}],\"rows\":[{"
                             "\"token_ids_sha256\":\"%s\",\"token_count\":3,\"bf16_rank\":0,\"bf16_rank_offset\":0}]}",
                             hash.hex));
    write_safetensors("dump_folder/whole", "{\"logits\":{\"dtype\":\"F32\",\"shape\":[3,4],\"data_offsets\":[0,48]}}",
                      zeros, sizeof zeros);
    write_safetensors(
        "safetensors/whole",
        "{\"__metadata__\":{\"a\":\"b\"},\"x\":{\"dtype\":\"BF16\",\"shape\":[2,4],\"data_offsets\":[0,16]},"
        "\"y\":{\"dtype\":\"I64\",\"shape\":[4],\"data_offsets\":[16,48]}}",
        zeros, sizeof zeros);
    write_safetensors(
        "safetensors/pointer",
        "{\"__metadata__\":{\"scale\":\"0.5\"},\"q.weight\":{\"dtype\":\"F32\",\"shape\":[2,2],"
        "\"data_offsets\":[0,16]},\"k.weight\":{\"dtype\":\"F16\",\"shape\":[2,2],\"data_offsets\":[16,24]}}",
        zeros, 24);
}

static void write_blocks(fixture *test) {
    for (int id = 0; id < TENSOR_TYPE_ID_LIMIT; id++) {
        uint8_t bytes[2048] = {(uint8_t)id, id >> 8};
        if (tensor_type_is_decodable(id))
            write_bytes(pool_format(&test->memory, "blocks/%d", id), bytes, sizeof bytes);
    }
}

/* Of the one site that folders.c reads. */
static void write_work_folder(fixture *test) {
    const tap_site site = {.weights = {&(model_tensor){.name = "a.weight", .dimensions = 2, .shape = {4, 4, 1, 1}}},
                           .weight_count = 1,
                           .matrices = 1};
    site_sums sums;
    journal finished;
    curvature_checkpoint saved = {
        .path = "work_folder/checkpoint", .site_count = 1, .wanted = &(bool){true}, .sums = &sums, .rows = KEPT_ROWS};
    assert_ok(test, site_sums_start(test->context, input_shape(&site, 4, KEPT_ROWS), 4, &sums) &&
                        curvature_checkpoint_save(test->context, &saved, &(replay_place){0}));
    stored_array gram = moment_pack("input", &sums.input.gram, 1);
    assert_ok(test, curvature_file_write(test->context, "work_folder/curvature", &gram, 1) &&
                        journal_open(test->context, "work_folder", &(digest){"purpose"}, &finished) &&
                        journal_add(&finished, journal_key_of("a"), "bytes", 5));
    journal_close(&finished, false);
    pool_free(&sums.memory);
    run_ok(test, "mv work_folder/.journal* work_folder/journal");
}

/* A calibration of two stages, stopped on its way back. */
static void write_stopped_work(fixture *test) {
    curvature_checkpoint saved = {.path = "stopped.d/checkpoint", .rows = KEPT_ROWS};
    bool is_whole = false;
    write_string(output_partial_path(&test->memory, "stopped.d/activations"), "two rows of three slots.");
    assert_ok(test, curvature_checkpoint_save(test->context, &saved, &(replay_place){2, {0, 1, 2}, 2, 1}) &&
                        curvature_checkpoint_check(test->context, saved.path, KEPT_ROWS, &is_whole));
    assert_true(is_whole);
    run_ok(test, "head -c -8 stopped.d/checkpoint > stopped_work/whole");
}

static void write_seeds(void **state) {
    static const char *const TEXTS[][2] = {
        {"recipe/script", "#!/bin/bash\ncustom=\"\n# experts\nblk\\.[0-9]\\.ffn_.*=iq4_ks\n.*=q8_0\n\"\n"},
        {"recipe/command", "llama-quantize --custom-q 'attn_(q|k)=q6_K,token_embd=iq4_k' \\\n a.gguf b.gguf"},
        {"rule/whole",
         "{\"name\":\"a\",\"near_tie\":0.02,\"intervals\":false,\"bounds\":{\"kld.mean\":0.01,\"top1\":0.9},"
         "\"domains\":{\"*\":{\"flips\":0}}}"},
        {"answers/whole", "{\"id\":1,\"source\":\"a\",\"probs\":[0.5,NaN]}\n{\"id\":\"b\",\"probs\":[1,0]}\n"},
        {"records/lines", "{\"text\":\"a\",\"id\":1}\n{\"tokens\":[1,2,3]}\n[4,5]\n"
                          "{\"messages\":[{\"role\":\"user\",\"content\":\"a\"}]}\n"},
        {"records/tools", "{\"tools\":[{\"a\":1}],\"messages\":[{\"role\":\"system\",\"content\":[{\"type\":\"text\","
                          "\"text\":\"<|im_end|>\"}]},{\"from\":\"gpt\",\"reasoning_content\":\"a\",\"tool_calls\":[{"
                          "\"function\":{\"name\":\"f\",\"arguments\":{}}}]},{\"role\":\"tool\",\"value\":1}]}"},
        {"records/ids", "[1, 2, 3]\n4,5 6\n"},
        {"decisions/labels", "{\"id\":1,\"source\":\"a\",\"prompt\":\"b\",\"labels\":[\"c\",5]}"},
        {"decisions/options", "{\"id\":\"a\",\"document\":2,\"prompt\":[4,5],\"options\":[\"yes\",[6,7]]}"},
        {"decisions/answer", "{\"prompt\":\"a\",\"labels\":[\"b\",\"1\"],\"answer\":1}"},
        {"decisions/reply",
         "{\"prompt\":\"a\",\"max_tokens\":3,\"answer\":{\"name\":\"f\",\"arguments\":{\"b\":2.0}}}"},
        {"decisions/marks", "{\"id\":2,\"prompt\":\"a<s>b<s>c\",\"marks\":{\"options\":\"<s>\",\"decide\":[4]}}"},
        {"flags/ledger", "ledger\nm.gguf\n-c\n32k\n--vram=8GB\n--vram\n6G\n-ts\n3,1\n--temp\n1\n"
                         "-ot\nexps=CPU,a=GPU\n-ngl\nall\n--cache-type-k\nq8_0\n-fa\non"},
        {"flags/fit", "fit\n--bpw\n3,4\n--max-kld\n0.1\n--parallel\n2\n--device\nnone\n--json\n--\nm.gguf"},
        {"flags/panel", "panel\nbuild\nm.gguf\na=b\n--field\nx\n--tokens\n9"},
        {"flags/types", "q4_k, IQ2_XS,iq4_ks"},
        {"flags/name", "a/models--b--c-Q4_K_M-00001-of-00002.gguf"},
        {"flags/address", "http://a:b@[::1]:80/v1/?c"},
        {"size/whole", "3.5GiB"},
        {"size/bits", "3, 4.25,5"},
        {"bisect_journal/whole",
         "{\"schema\":\"snug.bisect-journal/1\",\"plan\":\"a\",\"selection\":[1,0],\"observed_worst\":0.5,\"before\":{"
         "\"verdict\":\"PASS\"},\"outcomes\":{\"candidate\":{\"mean\":0.1,\"worst\":null,\"meets_target\":false}}}"},
    };
    fixture *test = *state;
    run_ok(test, "rm -rf '" BUILD_FOLDER "/fuzz-seeds'; mkdir '" BUILD_FOLDER "/fuzz-seeds'");
    assert_int_equal(chdir(BUILD_FOLDER "/fuzz-seeds"), 0);
    run_ok(test,
           "mkdir gguf safetensors imatrix_gguf imatrix_dat recipe base_file dump_plan dump_folder panel records "
           "capture rule answers server_log size decisions checkpoint results work_folder work.d hub server flags "
           "selection bisect_journal stopped_work stopped.d blocks");
    write_by_commands(test);
    write_selection(test);
    write_dumps(test);
    write_blocks(test);
    write_work_folder(test);
    write_stopped_work(test);
    write_checkpoint_seeds(test);
    write_reply_seeds(test);
    write_result_seeds(test);
    for (size_t i = 0; i < COUNT_OF(TEXTS); i++)
        write_string(TEXTS[i][0], TEXTS[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test_setup_teardown(write_seeds, results_setup, fixture_teardown)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
