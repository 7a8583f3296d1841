/* Fits a model to a size, and prints how faithful the file is.
 *
 *     cc shrink.c $(pkg-config --cflags --libs snug) -o shrink
 *     ./shrink model.gguf 90MB small.gguf
 */
#include <snug.h>

#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    snug_fit_options options = {0};
    if (count < 4 || !snug_parse_size(arguments[2], &options.size)) {
        fputs("usage: shrink MODEL SIZE OUTPUT [TOKENS]\n", stderr);
        return SNUG_ERROR;
    }
    options.model = arguments[1];
    options.output = arguments[3];
    if (count > 4)
        options.calibration.tokens = options.held_out_tokens = strtol(arguments[4], NULL, 10);

    snug_context *context = snug_context_new();
    if (!context)
        return SNUG_ERROR;
    snug_result *result = snug_fit(context, &options);
    if (result)
        printf("%.0f bytes, mean KLD %.5f\n", snug_result_number(result, "output.bytes"),
               snug_result_number(result, "held_out.kld.mean"));
    else
        fprintf(stderr, "%s\n", snug_error(context));
    int status = result ? (int)snug_result_status(result) : SNUG_ERROR;
    snug_result_free(result);
    snug_context_free(context);
    return status;
}
