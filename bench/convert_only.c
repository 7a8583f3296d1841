/* Usage: convert_only CHECKPOINT GGUF. The conversion that every command makes into its cache: unlike `snug import`, it
 * hashes nothing. For conversion_speed.py. */
#include "convert/conversion.h"

#include <stdio.h>

int main(int count, char **words) {
    snug_context *context = count == 3 ? snug_context_new() : NULL;
    if (!context)
        return fprintf(stderr, "usage: convert_only CHECKPOINT GGUF\n"), SNUG_ERROR;
    conversion job;
    bool ok = conversion_open(context, (conversion_input){.folder = words[1]}, "model", &job) &&
              conversion_write(&job, words[2]);
    if (!ok)
        fprintf(stderr, "%s\n", snug_error(context));
    conversion_close(&job);
    snug_context_free(context);
    return ok ? SNUG_PASS : SNUG_ERROR;
}
