/* Writes the fuzzer's first inputs into BUILD/fuzz-seeds/PARSER, with snug's own writers where it has one. The files
 * that those inputs name lie beside the folders. */
#include "panel/panel.h"
#include "support/tiny_checkpoint.h"
#include "support/tiny_model.h"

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
        {"size/whole", "3.5GiB"},
    };
    fixture *test = *state;
    run_ok(test, "rm -rf '" BUILD_FOLDER "/fuzz-seeds'; mkdir '" BUILD_FOLDER "/fuzz-seeds'");
    assert_int_equal(chdir(BUILD_FOLDER "/fuzz-seeds"), 0);
    run_ok(test, "mkdir gguf safetensors imatrix_gguf imatrix_dat recipe base_file dump_plan dump_folder panel records "
                 "capture rule answers server_log size");
    write_by_commands(test);
    write_dumps(test);
    for (size_t i = 0; i < COUNT_OF(TEXTS); i++)
        write_string(TEXTS[i][0], TEXTS[i][1]);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(write_seeds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
