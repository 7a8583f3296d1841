/* libFuzzer's entry to every parser: `fuzz_parsers --parser=NAME CORPUS`, in a copy of the folder that seeds.c writes.
 */
#include "harness.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* libFuzzer passes no state between its calls. */
static const harness *chosen;
static snug_context *context;
static int descriptor; /* stays open: a file that is emptied and closed goes to the disk each time */

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

const char *value_as_text(pool *memory, const json_t *value) {
    char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    const char *copy = pool_format(memory, "%s",
                                   dumped                  ? dumped
                                   : json_is_string(value) ? json_string_value(value)
                                                           : "");
    free(dumped);
    return copy;
}

void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wbe");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
        abort();
}

static const harness *find_harness(const char *argument) {
    static const char FLAG[] = "--parser=";
    const harness *const tables[] = {FILE_HARNESSES, FOLDER_HARNESSES, REPLY_HARNESSES, SEALED_HARNESSES,
                                     WORD_HARNESSES};
    for (size_t i = 0; i < COUNT_OF(tables) && strncmp(argument, FLAG, strlen(FLAG)) == 0; i++)
        for (const harness *item = tables[i]; item->name; item++)
            if (strcmp(argument + strlen(FLAG), item->name) == 0)
                return item;
    return NULL;
}

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
    char folder[PATH_MAX];
    chosen = *count > 1 ? find_harness((*arguments)[1]) : NULL;
    context = snug_context_new();
    if (!chosen || !context ||
        !snug_configure(context, &(snug_settings){.threads = 1, .device = "cpu", .force = true}) ||
        !getcwd(folder, sizeof folder)) {
        fputs("the first argument must be --parser=NAME, with the name of a harness in fuzz/\n", stderr);
        exit(2);
    }
    setenv("XDG_CACHE_HOME", folder, 1);
    descriptor = open(chosen->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (pwrite(descriptor, bytes, size, 0) != (ssize_t)size || ftruncate(descriptor, (off_t)size) != 0)
        abort();
    pool memory = {.context = context};
    context_begin(context);
    chosen->read(&(input){context, &memory, chosen->path, pool_string(&memory, (const char *)bytes, size), size});
    pool_free(&memory);
    return 0;
}
