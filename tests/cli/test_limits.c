/* Input just past each limit of docs/limits.md is refused by name, under a cap on memory and on processor time. */
#include "support/mock_hub.h"
#include "support/tiny_checkpoint.h"
#include "support/tiny_model.h"

/* The sanitizers reserve terabytes, and are slow. */
#ifdef __SANITIZE_ADDRESS__
#define CAPS "ulimit -t 100"
#else
#define CAPS "ulimit -t 10 -d 1000000"
#endif

#define COMMIT "0123456789012345678901234567890123456789"

/* `le BYTES NUMBER...` prints little-endian numbers; `times N TEXT` repeats; `over MIB FILE` makes a sparse file. */
static const char TOOLS[] = "le() { local size=$1 n i; shift; for n; do for ((i = 0; i < size; i++)); do "
                            "printf \"\\\\$(printf %o $((n >> 8 * i & 255)))\"; done; done; }\n"
                            "times() { yes \"$2\" | head -n $1 | tr -d '\\n'; }\n"
                            "over() { truncate -s $((($1 << 20) + 1)) $2; }\n"
                            "gguf() { printf GGUF; le 4 3; le 8 $1 $2; }\n"
                            "shard() { cat > header; { le 8 $(wc -c < header); cat header; } > c/model.safetensors; }\n"
                            "config() { sed -i -E 's/\"'$1'\": [0-9]+/\"'$1'\": '$2/ c/config.json; }\n"
                            "deep() { printf '{\"text\":\"a\",\"a\":'; times 64 [; }\n"
                            "wide() { printf '{\"text\":\"a\",\"a\":['; times 2097152 '{},'; }\n"
                            "listing=site/api/models/owner/model/tree/" COMMIT "/.list\n"
                            "rm -rf c x* out*; cp -r checkpoint c\n";

#define IMPORT "import c -o out.gguf"
#define HUB "import owner/model -o out.gguf"
#define PANEL "panel build m.gguf -o out.json "
#define DECIDE "gate m.gguf m.gguf --rule kev --decisions x.jsonl"
#define JSON_LIMIT "past the limit of 64 levels and 4194304 values"

static const struct {
    const char *making, *command, *cause;
} CASES[] = {
    {"gguf 131073 0 > x", "inspect x", "limit of 131072 tensors"},
    {"gguf 0 16385 > x", "inspect x", "and 16384 keys"},
    {"{ gguf 1 0; le 8 1; printf a; le 4 2; le 8 1048576 1048577; } > x", "inspect x", "over 2^40 weights"},
    {"{ gguf 0 1; le 8 1; printf a; le 4 8; le 8 $((1 << 30)); } > x; over 2048 x", "inspect x", "over 1 GiB"},
    {"{ gguf 0 1; le 8 1025; times 1025 a; } > x", "inspect x", "over 1024 bytes"},
    {"{ gguf 1 0; le 8 64; times 64 a; } > x", "inspect x", "over 63 bytes"},
    {"cp m.gguf x-00001-of-10000.gguf", "inspect x-00001-of-10000.gguf", "1 to 9999 parts"},

    {"{ le 8 33554433; echo {; } > c/model.safetensors; over 33 c/model.safetensors", IMPORT, "limit of 32 MiB"},
    {"{ printf {; seq -f '\"%g\":0,' 131072; echo '\"a\":0}'; } | shard", IMPORT, "limit of 131072 tensors"},
    {"echo '{\"a\":{\"dtype\":\"F32\",\"shape\":[1,1,1,1,1,1,1,1,1],\"data_offsets\":[0,0]}}' | shard", IMPORT,
     "shape"},
    {"rm c/model.*; { echo '{\"weight_map\":{'; seq 999 | sed 's/.*/\"&\":\"&\",/'; echo '\"a\":\"a\"}}'; } "
     "> c/model.safetensors.index.json",
     IMPORT, "limit of 999 shards"},
    {"over 64 c/tokenizer.json", IMPORT, "limit of 67.1 MB"},
    {"over 4 c/chat_template.jinja", IMPORT, "limit of 4.2 MB"},
    {"config num_hidden_layers 513", IMPORT, "from 1 to 512"},
    {"config num_experts 513", IMPORT, "from 1 to 512"},
    {"config hidden_size 1048577", IMPORT, "from 1 to 1048576"},
    {"config vocab_size 2097153", IMPORT, "from 1 to 2097152"},
    {"wide > c/tokenizer.json", IMPORT, JSON_LIMIT},

    {"echo a > x", PANEL "x -c 65537", "65536"},
    {"truncate -s $((4 * 16777218)) x.i32", PANEL "x.i32 -c 65536", "16777216 tokens"},
    {"truncate -s $((8 * 262145)) x.i32", PANEL "x.i32 -c 2", "262144 rows"},
    {"echo a > x", PANEL "$(seq -f %g=x 257)", "more than 256 domains"},
    {"yes $(seq 999) | head -c 97M > x", PANEL "x", "more text than a panel of 16777216 tokens"},
    {"over 256 x", "panel verify x", "limit of 268.4 MB"},
    {"deep > x.jsonl", PANEL "x.jsonl", JSON_LIMIT},
    {"wide > x", "panel verify x", JSON_LIMIT},
    {"{ echo '{\"schema\":\"snug.panel/1\",\"a\":'; wide; } > x", "panel verify x", JSON_LIMIT},

    {"{ printf _logits_; le 4 4 4194305 1; } > x", "compare x m.gguf", "a vocabulary of 4194305"},
    {"{ printf _logits_; le 4 4 384 16777217; } > x", "compare x m.gguf", "claims 16777217 chunks"},
    {"echo '{\"bf16_files\":' > x.json; over 256 x.json", "compare x.json m.gguf --panel p.json", "limit of 268.4 MB"},
    {"over 1024 x.jsonl", DECIDE, "limit of 1.07 GB"},
    {"echo '{\"id\":1,\"prompt\":[1],\"labels\":['$(times 4096 1,)'1]}' > x.jsonl", DECIDE, "2 to 4096 options"},
    {"wide > x.jsonl", DECIDE, JSON_LIMIT},

    {"over 1 x", "recipe check x", "limit of 1.0 MB"},
    {"seq -f %g=q8_0 4097 > x", "recipe check x", "at most 4096 rules"},
    {"echo $(times 2049 a)=q8_0 > x", "recipe check x", "2048"},
    {"over 1 x", "gate m.gguf m.gguf --rule x --panel p.json", "limit of 1.0 MB"},
    {"deep > x", "gate m.gguf m.gguf --rule x --panel p.json", JSON_LIMIT},
    {"over 1024 x", "ledger m.gguf --log x", "longer than 1 GiB"},
    {"over 64 x", "report x -o out.html", "limit of 67.1 MB"},
    {"deep > x", "report x -o out.html", JSON_LIMIT},
    {"over 64 site/props", "bench $HF_ENDPOINT", "longer than 67108864 bytes"},
    {"over 16 $listing", HUB, "limit of 16 MiB"},
    {"echo [$(times 100000 {},){}] > $listing", HUB, "limit of 100000 files"},
    {"deep > $listing", HUB, JSON_LIMIT},
    {"{ echo '{\"schema\":\"snug.gate/1\",\"inputs\":['; times 2097152 true,; echo 0]}; } > x",
     "report x x -o out.html", "values in all"},
    {":", "report $(seq 257) -o out.html", "1 to 256 results"},
};

static void each_limit_is_refused_by_name(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 32, .layers = 1});
    tiny_checkpoint_write(test, tiny_checkpoint_case(test, "qwen3-experts"), "checkpoint", 1);
    run_ok(test, "seq 50 > a.txt; snug panel build m.gguf a.txt -o p.json");
    static mock_hub hub;
    mock_hub_start(&hub);
    mock_hub_publish(test, "checkpoint", "main", COMMIT);
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_refused(run(test,
                           "export HF_ENDPOINT=%s no_proxy=127.0.0.1 HF_HUB_OFFLINE=0\n%s%s\n" CAPS "; snug %s -t 1",
                           hub.address, TOOLS, CASES[i].making, CASES[i].command),
                       CASES[i].cause);
    mock_hub_stop(&hub);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(each_limit_is_refused_by_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
