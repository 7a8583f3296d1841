/* Most changes to the bytes of JSON only break its syntax. So an input that is JSON usually has one value changed. */
#include "base/context.h"
#include "base/random.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);

typedef struct {
    json_t *parent, *value;
    const char *key; /* NULL in an array */
    size_t index;
} place;

/* Reservoir sampling: each value below `parent` is as likely. */
static void draw_place(json_t *parent, uint64_t *random, uint64_t *seen, place *drawn) {
    place here = {.parent = parent};
    json_object_foreach(parent, here.key, here.value) {
        *drawn = random_below(random, ++*seen) ? *drawn : here;
        draw_place(here.value, random, seen, drawn);
    }
    json_array_foreach(parent, here.index, here.value) {
        *drawn = random_below(random, ++*seen) ? *drawn : here;
        draw_place(here.value, random, seen, drawn);
    }
}

static json_t *mutate_string(const char *string, size_t length) {
    char bytes[4096];
    length = MIN(length, sizeof bytes);
    memcpy(bytes, string, length);
    return json_stringn(bytes, LLVMFuzzerMutate((uint8_t *)bytes, length, MIN(2 * length + 64, sizeof bytes)));
}

static json_t *mutate_value(const json_t *value, uint64_t *random) {
    static const char *const EDGES[] = {"0",
                                        "1",
                                        "-1",
                                        "2",
                                        "0.5",
                                        "1e-300",
                                        "1e300",
                                        "-1e300",
                                        "1e308",
                                        "65537",
                                        "2147483647",
                                        "2147483648",
                                        "4294967296",
                                        "9223372036854775807",
                                        "-9223372036854775808",
                                        "null",
                                        "true",
                                        "false",
                                        "\"\"",
                                        "[]",
                                        "{}"};
    if (json_is_string(value) && random_below(random, 4))
        return mutate_string(json_string_value(value), json_string_length(value));
    if (json_is_integer(value) && !random_below(random, 3))
        return json_integer(json_integer_value(value) ^ (json_int_t)(UINT64_C(1) << random_below(random, 12)));
    return json_loads(EDGES[random_below(random, COUNT_OF(EDGES))], JSON_DECODE_ANY, NULL);
}

/* Takes `value`. */
static void put(place at, json_t *value) {
    if (at.key)
        json_object_set_new(at.parent, at.key, value);
    else
        json_array_set_new(at.parent, at.index, value);
}

static void mutate_tree(json_t *root, uint64_t *random) {
    place at = {0}, other = {0};
    draw_place(root, random, &(uint64_t){0}, &at);
    draw_place(root, random, &(uint64_t){0}, &other);
    uint64_t choice = random_below(random, 8);
    if (choice == 0 && at.key)
        json_object_del(at.parent, at.key);
    else if (choice == 0)
        json_array_remove(at.parent, at.index);
    else if (choice == 1)
        put(at, json_deep_copy(other.value));
    else if (choice == 2 && at.key && other.key)
        json_object_set_new(at.parent, other.key, json_deep_copy(other.value));
    else if (choice == 2)
        for (uint64_t copies = random_below(random, 8) ? 1 : 200; copies; copies--)
            json_array_append(at.parent, at.value);
    else
        put(at, mutate_value(at.value, random));
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    uint64_t random = seed;
    json_t *root = random_below(&random, 4) ? json_loadb((char *)bytes, size, 0, NULL) : NULL;
    if (root)
        mutate_tree(root, &random);
    char *dumped = json_dumps(root, JSON_COMPACT);
    size_t length = dumped ? strlen(dumped) : capacity;
    if (dumped && length < capacity)
        memcpy(bytes, dumped, length + 1);
    free(dumped);
    json_decref(root);
    return length < capacity ? length : LLVMFuzzerMutate(bytes, size, capacity);
}
