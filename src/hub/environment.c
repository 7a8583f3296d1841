#include "hub/environment.h"

#include "base/file.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_NOTE_BYTES = 8192 };

const char *hub_setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_on(const char *name) {
    static const char *const WORDS[] = {"1", "true", "yes", "on"};
    const char *value = hub_setting(name);
    for (size_t i = 0; value && i < COUNT_OF(WORDS); i++)
        if (strcasecmp(value, WORDS[i]) == 0)
            return true;
    return false;
}

const char *hub_offline_setting(void) {
    const char *name = hub_setting("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return is_on(name) ? name : NULL;
}

/* That client expands a tilde which no shell has seen, as in a Dockerfile. */
static const char *path_setting(pool *memory, const char *name, const char *ending) {
    const char *value = hub_setting(name), *home = hub_setting("HOME");
    bool is_in_home = value && home && strncmp(value, "~/", 2) == 0;
    return value ? pool_format(memory, "%s%s%s", is_in_home ? home : "", value + is_in_home, ending) : NULL;
}

static const char *in_client_home(pool *memory, const char *name) {
    const char *home = path_setting(memory, "HF_HOME", "");
    home = home ? home : path_setting(memory, "XDG_CACHE_HOME", "/huggingface");
    home = home ? home : path_setting(memory, "HOME", "/.cache/huggingface");
    return home ? pool_format(memory, "%s/%s", home, name) : NULL;
}

const char *hub_client_cache(pool *memory) {
    const char *path = path_setting(memory, hub_setting("HF_HUB_CACHE") ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE", "");
    return path ? path : in_client_home(memory, "hub");
}

const char *hub_read_note(pool *memory, const char *path) {
    char bytes[MAX_NOTE_BYTES];
    size_t length = path ? file_peek(path, bytes, sizeof bytes) : 0;
    return length && length < sizeof bytes ? pool_string(memory, bytes, length) : NULL;
}

bool hub_token_find(pool *memory, hub_token *token) {
    *token = (hub_token){.place = hub_setting("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN"};
    if (is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return true;
    const char *given = hub_setting(token->place);
    if (!given || !*string_skip_blanks(given)) {
        const char *path = path_setting(memory, "HF_TOKEN_PATH", "");
        token->place = path ? path : in_client_home(memory, "token");
        given = hub_read_note(memory, token->place);
    }
    given = string_skip_blanks(given ? given : "");
    size_t length = 0;
    while (given[length] > ' ' && given[length] <= '~')
        length++;
    if (*string_skip_blanks(given + length))
        return fail(memory->context, "%s holds a space or a character that is not printable ASCII", token->place);
    token->secret = length ? pool_string(memory, given, length) : NULL;
    return !memory->failed;
}
