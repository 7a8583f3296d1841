/* How well a fingerprint tells its corpus from others. Each panel of the first list is fingerprinted, and each of the
 * second is measured against it:
 *
 *     exposure MODEL CALIBRATION... -- TEXT...
 *
 * A cell gives the passage and phrase overlaps in per cent, with C for calibration-domain, H for held-out and U for
 * unknown. The sources "calibration" and "held-out" are the built-in texts. */
#include "panel/fingerprint.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

static bool load(snug_context *context, const model_file *model, const char *source, bool calibrates, panel *out) {
    panel_request request = {.pack = calibrates, .max_tokens = calibrates ? 32768 : 8192};
    if (strcmp(source, "calibration") == 0)
        request.built_in = BUILT_IN_CALIBRATION;
    else if (strcmp(source, "held-out") == 0)
        request.built_in = BUILT_IN_HELD_OUT;
    else
        request.sources = (snug_strings){&source, 1};
    return panel_make(context, model, &request, out);
}

static bool print_line(pool *memory, const model_file *model, const char *source, const panel *texts, int count) {
    panel calibration;
    fingerprint print;
    bool ok =
        load(memory->context, model, source, true, &calibration) && fingerprint_make(memory, &calibration, &print);
    printf("%-16.16s", file_base_name(source));
    for (int i = 0; ok && i < count; i++) {
        exposure found;
        if ((ok = fingerprint_measure(memory, &print, &texts[i], &found)))
            printf(" %6.1f %5.1f %c", 100 * found.overlap, 100 * found.phrase_overlap,
                   toupper(*exposure_name(found.label)));
    }
    printf("\n");
    panel_free(&calibration);
    return ok;
}

int main(int count, char **arguments) {
    int divider = 2;
    while (divider < count && strcmp(arguments[divider], "--") != 0)
        divider++;
    snug_context *context = divider + 1 < count ? snug_context_new() : NULL;
    if (!context) {
        fputs("usage: exposure MODEL CALIBRATION... -- TEXT...\n", stderr);
        return 2;
    }
    pool memory = {.context = context};
    model_file model;
    int text_count = count - divider - 1;
    panel *texts = POOL_ARRAY(&memory, panel, text_count);
    bool ok = model_open(context, arguments[1], MODEL_HEADER_ONLY, &model) && texts;
    printf("%-16s", "calibrated on");
    for (int i = 0; ok && i < text_count; i++) {
        ok = load(context, &model, arguments[divider + 1 + i], false, &texts[i]);
        printf(" %14.14s", file_base_name(arguments[divider + 1 + i]));
    }
    printf("\n");
    for (int i = 2; ok && i < divider; i++)
        ok = print_line(&memory, &model, arguments[i], texts, text_count);
    if (!ok)
        fprintf(stderr, "exposure: %s\n", snug_error(context));
    for (int i = 0; texts && i < text_count; i++)
        panel_free(&texts[i]);
    model_close(&model);
    pool_free(&memory);
    snug_context_free(context);
    return ok ? 0 : 2;
}
