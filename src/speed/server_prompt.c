#include "speed/server_prompt.h"

#include "base/random.h"
#include "panel/built_in.h"
#include "speed/server_watch.h"

#include <string.h>

enum { LEAST_BYTES = 16, MOST_BYTES_PER_TOKEN = 8, FITTING_TRIES = 12 };

/* ASCII alone, so that a prompt may be cut anywhere. */
bool prompt_source_open(snug_context *context, prompt_source *source) {
    static const char FOLDER[] = "calibration/prose/";
    for (const built_in_file *file = BUILT_IN_FILES; file->path; file++)
        for (const char *c = file->content; *c && strncmp(file->path, FOLDER, strlen(FOLDER)) == 0; c++)
            if ((unsigned char)*c < 128)
                text_add(&source->prose, c, 1);
    source->can_tokenize = true;
    source->bytes_per_token = 4;
    return (source->prose.length && !source->prose.failed) || fail_out_of_memory(context);
}

static char *compose(pool *memory, const prompt_source *source, uint64_t random, size_t bytes) {
    text out = {0};
    text_printf(&out, "%06d. Go on:\n", (int)random_below(&random, 1000000));
    for (size_t at = random_below(&random, source->prose.length); bytes; at = 0) {
        size_t piece = MIN(bytes, source->prose.length - at);
        text_add(&out, source->prose.bytes + at, piece);
        bytes -= piece;
    }
    char *content = out.failed ? fail_null_out_of_memory(memory->context) : pool_string(memory, out.bytes, out.length);
    text_free(&out);
    return content;
}

static bool count_tokens(snug_context *context, prompt_source *source, const char *content, double *count) {
    json_t *body = json_pack("{s:s, s:s*}", "content", content, "model", source->model), *reply = NULL;
    bool ok = (body || fail_out_of_memory(context)) &&
              (!source->can_tokenize ||
               server_optional_json(
                   source->client, &(http_request){"/tokenize", body, .stall_seconds = source->stall_seconds}, &reply));
    *count = (double)json_array_size(json_object_get(reply, "tokens"));
    source->can_tokenize = *count > 0;
    if (!source->can_tokenize)
        *count = (double)strlen(content) / source->bytes_per_token;
    json_decref(body);
    json_decref(reply);
    return ok;
}

bool prompt_make(pool *memory, prompt_source *source, int64_t tokens, chat_prompt *prompt) {
    uint64_t random = random_next(&source->random);
    double wanted = fmax((double)tokens - source->template_tokens, 1), bytes = wanted * source->bytes_per_token;
    for (int attempt = 1;; attempt++) {
        double count = 0;
        bytes = fmax(fmin(bytes, wanted * MOST_BYTES_PER_TOKEN), LEAST_BYTES);
        prompt->content = compose(memory, source, random, (size_t)bytes);
        if (!prompt->content || !count_tokens(memory->context, source, prompt->content, &count))
            return false;
        prompt->tokens = count + source->template_tokens;
        bool is_close = count <= wanted && (count >= 0.99 * wanted || attempt >= FITTING_TRIES / 3);
        if (is_close || !source->can_tokenize || attempt == FITTING_TRIES)
            return true;
        bytes *= (wanted - (count > wanted ? attempt - 1 : 0)) / count;
    }
}

void prompt_learn(prompt_source *source, chat_prompt prompt, double tokens) {
    if (!(tokens >= 1))
        return;
    if (source->can_tokenize)
        source->template_tokens = fmax(source->template_tokens + tokens - prompt.tokens, 0);
    else
        source->bytes_per_token = (double)strlen(prompt.content) / tokens;
}
