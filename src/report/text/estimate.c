#include "base/size.h"
#include "report/render.h"
#include "report/stored.h"

static void render(text *out, const json_t *result) {
    double threads = snug_result_number(result, "estimate.threads");
    text_printf(out, "time    about %s on %.0f thread%s of this CPU\n",
                duration_describe(snug_result_number(result, "estimate.seconds")).text, threads,
                threads > 1 ? "s" : "");
    text_printf(out, "memory  up to %s; the least --memory that will do is %s\n",
                size_at(result, "estimate.memory_bytes").text, size_at(result, "estimate.least_memory_bytes").text);
    text_printf(out, "work    %s on disk%s\n", size_at(result, "estimate.work_bytes").text,
                word_is(result, "estimate.keep", "little") ? ", with --keep little" : "");
    text_printf(out, "output  %s\n", size_at(result, "estimate.output_bytes").text);
}

const text_renderer estimate_text = render;
