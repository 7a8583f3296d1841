#include "support/results.h"

#include "base/text.h"
#include "support/tiny_model.h"

#include <stdlib.h>

static void write_documents(const char *path, const char *topic) {
    text lines = {0};
    for (int i = 0; i < 10; i++) {
        json_t *line = json_pack("{s:o}", "text",
                                 json_sprintf("%d %s </blockquote><script>x</script>\n\x1b[2J %d", i * 37, topic, i));
        char *dumped = json_dumps(line, 0);
        text_printf(&lines, "%s\n", dumped);
        free(dumped);
        json_decref(line);
    }
    write_bytes(path, lines.bytes, lines.length);
    text_free(&lines);
}

int results_setup(void **state) {
    if (fixture_setup(state) != 0)
        return -1;
    fixture *test = *state;
    tiny_model_write(test, "original.gguf", (tiny_model_options){.width = 64});
    write_string("ours", "m-" AWKWARD ".gguf");
    write_string("rival", "m-Q4_0.gguf");
    write_string("rule.json", "{\"name\": \"<b>ship</b>\", \"bounds\": {\"kld.mean\": 0.02}}");
    write_documents("a.jsonl", "apples");
    write_documents("b.jsonl", "BOATS");
    run_ok(test, "set -e; ours=$(cat ours) rival=$(cat rival); save() { out=$1; shift; snug \"$@\" -t 1 --json "
                 "--passages > $out "
                 "|| [ $? != 2 ]; }\n"
                 "snug panel build original.gguf '<i>a=a.jsonl' 'b|c=b.jsonl' -o text.panel\n"
                 "llama-quantize original.gguf $rival Q4_0 1\n"
                 "save fit.json fit \"$PWD/original.gguf\" --bpw 8 --tokens 256 --row-length 128 --held-out text.panel "
                 "--work w -o \"$ours\"\n"
                 "save sensitivity.json inspect original.gguf --sensitivity --tokens 256 --row-length 128 --work w\n"
                 "save compare.json compare original.gguf \"$PWD/$ours\" $rival --panel=\"$PWD/text.panel\"\n"
                 "save gate.json gate original.gguf \"$ours\" --rule rule.json --panel text.panel\n"
                 "save bisect.json bisect original.gguf $rival --rule rule.json --panel text.panel -o m-repaired.gguf\n"
                 "save inspect.json inspect $rival\n"
                 "save ledger.json ledger \"$PWD/$ours\" -c 512 --ram 2GB --cache-ram 64\n"
                 "save bench.json bench $rival -c 256 -ub 64 -n 2 --rounds 2 --versus '-ub 64 -fa off'\n");
    return 0;
}

json_t *result_in(fixture *test, const char *path) {
    return printed_json(test, run_ok(test, "cat %s", path));
}
