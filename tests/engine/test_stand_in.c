/* libllama would make all of a model resident, were it not for a trick that rests on a line of its log. */
#include "engine/graph_capture.h"
#include "support/tiny_model.h"

#include <sys/resource.h>

static uint64_t peak_resident_bytes(void) {
    struct rusage usage;
    assert_int_equal(getrusage(RUSAGE_SELF, &usage), 0);
    return (uint64_t)usage.ru_maxrss * 1024;
}

static void a_capture_leaves_the_weights_unread(void **state) {
    fixture *test = *state;
    tiny_model_write(test, "m.gguf", (tiny_model_options){.width = 4096, .layers = 4, .header_only = true});
    model_file model;
    assert_ok(test, model_open(test->context, "m.gguf", MODEL_HEADER_ONLY, &model));
    assert_true(model.bytes > 1 << 30);
    uint64_t before = peak_resident_bytes();
    int count = 0;
    assert_ok(test, graph_capture(&test->memory, &model, 32, &count));
    assert_true(peak_resident_bytes() - before < model.bytes / 4);
    model_close(&model);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_capture_leaves_the_weights_unread)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
