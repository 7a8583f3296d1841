/* Files with ik_llama.cpp's types: making, scoring, repairing and serving them. */
#include "format/model_file.h"
#include "support/gate_support.h"
#include "support/tiny_model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define TEXT SOURCE_FOLDER "/data/held-out/prose"
#define SHORT                                                                                                          \
    "--calibration " SOURCE_FOLDER "/data/calibration/prose --tokens 64 --row-length 32 --held-out " TEXT              \
    " --held-out-tokens 128 --work work"
#define ROWS "--text " TEXT " -c 32 --tokens 256"
#define RECIPE "--runtime ik --recipe 'token_embd=iq5_k ffn_up=iq4_ks_r4 ffn_down=iq4_ks attn_q=q4_k .*=q6_0' "

/* Its llama-perplexity keeps the base file, and prints the KLD that the file `kld` holds. */
static void write_mock_tools(fixture *test) {
    run_ok(test, "mkdir ik");
    write_string("ik/llama-perplexity",
                 "#!/bin/sh\n"
                 "[ $1 = --help ] && echo '-rtr, --run-time-repack' && exit 1\n"
                 "[ -z \"$LLAMA_ARG_MODEL\" ] && cp $3 seen.kld || exit 1\n"
                 "for chunk in $(seq 16); do\n"
                 "    echo \"  $chunk   9.5 ±  1.5   0.1 ±  0.2   $(cat kld) ±  0.3   1 ± 2 %\"\n"
                 "done\n");
    write_string("ik/llama-cli", "#!/bin/sh\ncp $2 prompt.txt\necho noise >&2\nprintf 'Rome<|im_start|>.<|im_end|>'\n");
    run_ok(test, "chmod +x ik/*");
}

static void a_fit_says_that_it_needs_ik(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 1});
    json_t *result = printed_json(
        test,
        run_ok(test, "snug fit m.gguf --runtime ik --types iq3_ks,iq4_ks,q6_0 --bpw 4.3 --card -o out --json " SHORT));
    assert_string_equal(snug_result_string(result, "output.path"), "out/m-snug-ik-IQ4_KS.gguf");
    assert_string_equal(snug_result_string(result, "output.runtime"), "ik_llama.cpp");
    assert_string_equal(snug_result_string(result, "recipe.format"), "custom-q");
    assert_true(json_is_null(result_get(result, "held_out.confirmed.agrees")));
    assert_contains(snug_result_string(result, "held_out.confirmed.unconfirmed"), "--runtime-tools");
    const char *card = run_ok(test, "cat out/README.md").out;
    assert_contains(card, "It needs ik");
    assert_contains(card, "are unconfirmed");
    assert_null(strstr(card, "ollama run"));

    json_t *ledger =
        printed_json(test, run_ok(test, "snug ledger out/m-snug-ik-IQ4_KS.gguf --ram 64GB -dev none --json"));
    assert_string_equal(
        snug_result_string(ledger, "command"),
        "llama-server -m out/m-snug-ik-IQ4_KS.gguf -c 4096 --parallel 1 -b 2048 -ub 512 -ctk f16 -ctv f16 "
        "-fa auto -ngl 0 --cache-ram 8192 --ctx-checkpoints 32");
}

static void only_the_flag_adds_ik_types(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 1});
    json_t *plain = printed_json(test, run_ok(test, "snug fit m.gguf --bpw 5.4 --dry-run --json " SHORT));
    json_t *ik = printed_json(test, run_ok(test, "snug fit m.gguf --bpw 5.4 --dry-run --json --runtime ik " SHORT));
    assert_null(result_get(plain, "output.runtime"));
    assert_non_null(result_get(ik, "output.runtime"));
    assert_non_null(result_get(ik, "speed"));
    assert_true(snug_result_number(ik, "predicted_kld") < 0.9 * snug_result_number(plain, "predicted_kld"));
}

/* The oracle is the same weights as floats, which libllama runs. */
static void scores_are_those_of_the_decoded_weights(fixture *test) {
    run_ok(test, "snug fit ik.gguf --runtime ik --recipe '.*=f32' -o floats.gguf " SHORT);
    json_t *result =
        printed_json(test, run_ok(test, "snug compare m.gguf ik.gguf floats.gguf --activations float --json " ROWS));
    double kld = snug_result_number(result, "candidates.1.kld.mean");
    assert_true(json_is_true(result_get(result, "candidates.1.confirmed.agrees")) && kld > 1e-3);
    assert_near(snug_result_number(result, "candidates.0.kld.mean"), kld, 1e-4 * kld);
    outcome ran = run_ok(test, "snug compare m.gguf ik.gguf --answers 1 " ROWS);
    assert_contains(ran.out, "UNCONFIRMED only ik_llama.cpp runs this file");
    assert_contains(ran.out, "llama-cli");
    assert_contains(ran.out, "ik_llama.cpp's 8-bit activations");
}

static void the_tools_confirm_or_contradict(fixture *test) {
    write_mock_tools(test);
    write_string("kld", "-nan");
    json_t *result = printed_json(
        test,
        run_ok(test, "LLAMA_ARG_MODEL=other snug compare m.gguf ik.gguf --runtime-tools ik --answers 1 --json " ROWS));
    const json_t *found = result_get(result, "candidates.0");
    assert_true(json_is_false(result_get(found, "confirmed.agrees")));
    assert_string_equal(snug_result_string(found, "grade.answers.0.candidate.text"), "Rome<|im_start|>.");
    assert_string_equal(snug_result_string(found, "grade.answers.0.candidate.ending"), "stops");
    assert_contains(run_ok(test, "cat prompt.txt").out, "capital of Italy");

    /* The tool was given the very positions whose replayed KLD it is held to. */
    double replayed = snug_result_number(found, "confirmed.replay_kld");
    json_t *again = printed_json(test, run_ok(test, "snug compare seen.kld ik.gguf --json"));
    assert_near(snug_result_number(again, "positions"), snug_result_number(found, "confirmed.positions"), 0);
    assert_near(snug_result_number(again, "candidates.0.kld.mean"), replayed, 0.01 * replayed);

    write_string("rule.json", "{\"bounds\": {\"kld.mean\": 0.5}, \"intervals\": false}");
    assert_check(run_for_verdict(test, "PASS", "gate m.gguf ik.gguf --rule rule.json " ROWS), "engine", "SKIPPED");
    run_for_verdict(test, "INCONCLUSIVE", "gate m.gguf ik.gguf --rule rule.json --runtime-tools ik " ROWS);
    assert_refused(run(test, "snug fit m.gguf " RECIPE SHORT " --runtime-tools ik -o no.gguf"),
                   "ik_llama.cpp gives NaN");
    run_ok(test, "echo %.5f > kld", replayed);
    assert_check(run_for_verdict(test, "PASS", "gate m.gguf ik.gguf --rule rule.json --runtime-tools ik " ROWS),
                 "engine", "PASS");
}

static void bisect_repairs_a_file_with_ik_types(fixture *test) {
    damage_rows(test, "ik.gguf", "blk.0.attn_output.weight", 0, 0);
    write_string("rule.json", "{\"bounds\": {\"kld.mean\": 0.2}, \"intervals\": false}");
    json_t *result = run_for_verdict(
        test, "PASS", "bisect m.gguf ik.gguf --rule rule.json -o fixed.gguf --base-type iq5_k -c 16 --tokens 256");
    assert_string_equal(snug_result_string(result, "chosen.tensors.0"), "blk.0.attn_output.weight");
    assert_non_null(result_get(result, "held_out.confirmed.unconfirmed"));
    assert_contains(run_ok(test, "cat fixed.recipe.txt").out, "=iq4_ks,");
}

static void what_cannot_work_is_refused(fixture *test) {
    static const struct {
        const char *command, *cause;
    } cases[] = {
        {"fit m.gguf --types iq4_ks --bpw 5", "add --runtime ik, or take the nearest standard type, IQ4_XS"},
        {"fit m.gguf --runtime ik --recipe '.*=iq4_k_r4'",
         "token_embd.weight cannot be IQ4_K_R4, which interleaves each 4 rows: tokens are looked up in it a row at a "
         "time; the nearest that works is IQ4_K"},
        {"fit narrow.gguf --runtime ik --recipe '.*=iq6_k'",
         "not whole blocks of IQ6_K; the nearest that works is Q6_0"},
        {"fit narrow.gguf --runtime ik --types iq4_k --bpw 5", "blocks of IQ4_K; the nearest that works is"},
        {"fit m.gguf --runtime ollama", "llama or ik"},
        {"fit m.gguf --runtime ik --modelfile", "Ollama does not run"},
        {"fit m.gguf --runtime ik --runtime-tools .", "no folder with ik_llama.cpp's llama-perplexity"},
        {"fit m.gguf --runtime ik --runtime-tools $(dirname $(which llama-perplexity))", "is not ik_llama.cpp's"},
        {"fit ik.gguf --bpw 4", "add --runtime ik"},
        {"compare m.gguf ik.gguf --engine " ROWS, "leave out --engine"},
        {"bench ik.gguf", "libllama cannot time it"},
        {"ledger ik.gguf --verify", "only ik_llama.cpp serves"},
    };
    tiny_model_write(test, "narrow.gguf", (tiny_model_options){.layers = 1, .width = 64});
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(run(test, "snug %s", cases[i].command), cases[i].cause);
}

static void one_file_serves_every_command(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){"qwen3moe", .layers = 1, .experts = 2});
    assert_contains(run_ok(test, "snug fit m.gguf " RECIPE SHORT " --ram 4GB -o ik.gguf").out,
                    "The command is for ik_llama.cpp's llama-server");
    scores_are_those_of_the_decoded_weights(test);
    the_tools_confirm_or_contradict(test);
    what_cannot_work_is_refused(test);
    bisect_repairs_a_file_with_ik_types(test);
}

static void a_pasted_script_gives_the_type_of_the_rest(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 1});
    write_string("make.sh", "custom=\"\nffn_up=iq4_k\n\"\nllama-quantize --custom-q \"$custom\" \\\r\n"
                            "  --imatrix i.gguf \"in.gguf\" out.gguf \\\n  Q5_0 16\n");
    json_t *result =
        printed_json(test, run_ok(test, "snug fit m.gguf --runtime ik --recipe make.sh --dry-run --json " SHORT));
    assert_near(snug_result_number(result, "kinds.ffn_up.types.IQ4_K"), 1, 0);
    assert_near(snug_result_number(result, "kinds.attn_q.types.Q5_0"), 1, 0);
}

static void a_published_recipe_gives_the_types_that_it_names(void **state) {
    static const char *const TYPES[][2] = {
        {"token_embd", "IQ5_K"},           {"output", "IQ6_K"},
        {"blk.0.attn_q_a", "Q8_0"},        {"blk.1.attn_q_a", "IQ6_K"},
        {"blk.0.ffn_down_shexp", "Q8_0"},  {"blk.0.ffn_up_shexp", "IQ6_K"},
        {"blk.0.ffn_up_exps", "IQ3_K_R4"}, {"blk.1.ffn_gate_exps", "IQ3_KS"},
        {"blk.0.ffn_down_exps", "MXFP4"},  {"blk.1.ffn_down_exps", "IQ3_K_R4"},
        {"blk.1.ffn_gate_inp", "BF16"},    {"blk.1.attn_q_b", "Q8_0"},
    };
    fixture *test = *state;
    require_deepseek4();
    const char *recipe = shared_path(test, "seeds/dsv4-128gb-recipe.txt");
    tiny_model_write(test, "m.gguf", (tiny_model_options){"deepseek4", .experts = 2, .type = GGML_TYPE_BF16});
    run_ok(test,
           "snug fit m.gguf --runtime ik --recipe %s -o ik.gguf --tokens 256 --row-length 256 --held-out-tokens 256",
           recipe);
    model_file model;
    assert_ok(test, model_open(test->context, "ik.gguf", MODEL_WITH_DATA, &model));
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        assert_string_equal(model_find_tensor(&model, pool_format(&test->memory, "%s.weight", TYPES[i][0]))->type.name,
                            TYPES[i][1]);
    model_close(&model);
    json_t *compared = printed_json(test, run_ok(test, "snug recipe diff %s ik.gguf --json", recipe));
    assert_true(snug_result_number(compared, "same") > 0);
    assert_int_equal(json_array_size(result_get(compared, "changes")), 0);
}

static void the_real_tools_agree(void **state) {
    fixture *test = *state;
    const char *tools = getenv("IK_TOOLS");
    if (!tools) {
        print_message("skipped: IK_TOOLS names no folder of ik_llama.cpp's programs\n");
        skip();
    }
    tiny_model_write(test, "m.gguf", (tiny_model_options){.layers = 1});
    run_ok(test,
           "snug fit m.gguf --runtime ik -o ik.gguf " SHORT " --recipe 'attn_q=iq2_kt attn_k=iq3_ks attn_v=iq2_kt "
           "attn_output=iq3_kt ffn_gate=iq1_kt ffn_up=iq3_k_r4 ffn_down=iq4_kt .*=iq4_kss'");
    json_t *result = printed_json(
        test, run_ok(test, "snug compare m.gguf ik.gguf --runtime-tools %s --answers 1 --json " ROWS, tools));
    double replayed = snug_result_number(result, "candidates.0.confirmed.replay_kld");
    assert_near(snug_result_number(result, "candidates.0.confirmed.engine_kld"), replayed, 0.05 * replayed);
    assert_true(snug_result_number(result, "candidates.0.grade.answers.0.candidate.tokens") > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_fit_says_that_it_needs_ik),
        TEST(only_the_flag_adds_ik_types),
        TEST(one_file_serves_every_command),
        TEST(a_pasted_script_gives_the_type_of_the_rest),
        TEST(a_published_recipe_gives_the_types_that_it_names),
        TEST(the_real_tools_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
