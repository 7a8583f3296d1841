#include "support/measured.h"

#include "base/random.h"
#include "base/text.h"
#include "support/tiny_model.h"

#include <stdlib.h>
#include <string.h>

void measured_write_text(fixture *test, const char *path, int documents, uint64_t seed) {
    text out = {0};
    for (int i = 0; i < documents; i++) {
        text_printf(&out, "{\"text\": \"");
        for (uint64_t left = 100 + random_below(&seed, 200); left > 0; left--)
            text_printf(&out, "%c", left % 6 == 0 ? ' ' : 'a' + (int)random_below(&seed, 26));
        text_printf(&out, "\"}\n");
    }
    assert_ok(test, !out.failed);
    write_bytes(path, out.bytes, out.length);
    text_free(&out);
}

void measured_write_files(fixture *test, int documents) {
    tiny_model_write(test, "model.gguf", (tiny_model_options){.width = 128});
    run_ok(test, "llama-quantize --pure model.gguf small.gguf Q4_0 1");
    measured_write_text(test, "text.jsonl", documents, 1);
}

json_t *measured_compare(fixture *test, const char *words) {
    return printed_json(test, run_ok(test, "snug compare %s --json --passages", words));
}

double measured_kld(fixture *test, const char *words) {
    return snug_result_number(measured_compare(test, words), "candidates.0.kld.mean");
}

/* On a busy machine the tool may exit before its logging thread has printed the last lines. */
stock_figures measured_by_stock_tool(fixture *test, const char *words) {
    static const char KLD[] = "Mean    KLD:", TOP1[] = "Same top p:";
    for (int attempt = 0; attempt < 8; attempt++) {
        const char *printed = run_ok(test, "llama-perplexity %s --kl-divergence", words).out;
        const char *kld = strstr(printed, KLD), *top1 = strstr(printed, TOP1);
        if (kld && top1)
            return (stock_figures){strtod(kld + strlen(KLD), NULL), strtod(top1 + strlen(TOP1), NULL) / 100};
    }
    fail_msg("llama-perplexity %s printed no figures", words);
    return (stock_figures){0};
}
