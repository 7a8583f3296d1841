#include "base/file.h"
#include "os/host.h"
#include "os/process.h"
#include "support/support.h"

#include <unistd.h>

enum { SIZE = 32 << 20, PAGE = 4096 };

static void a_file_in_memory_opens_by_path_and_its_pages_can_leave(void **state) {
    fixture *test = *state;
    int descriptor = memory_file_open("test");
    assert_true(descriptor >= 0 && pwrite(descriptor, "x", 1, SIZE - 1) == 1);
    mapped_file file;
    assert_ok(test, file_map(test->context, descriptor_path(descriptor).text, &file));
    for (int at = 0; at < SIZE; at += PAGE)
        assert_int_equal(file.bytes[at], 0);
    uint64_t held = process_resident_memory(getpid());
    file_release_pages(file.bytes + 1, SIZE - 1);
    assert_true(process_resident_memory(getpid()) + SIZE / 2 < held);
    assert_true(process_peak_memory(getpid()) + SIZE / 4 > held);
    assert_int_equal(file.bytes[SIZE - 1], 'x');
    file_unmap(&file);
    close(descriptor);
}

static void random_numbers_differ(void **state) {
    (void)state;
    uint64_t first = 0, second = 0;
    assert_true(host_random(&first) && host_random(&second) && first != second);
}

static void a_release_takes_the_neighbours_that_a_fault_mapped(void **state) {
    enum { STEP = 1 << 17 };
    fixture *test = *state;
    int descriptor = memory_file_open("test");
    assert_true(descriptor >= 0 && ftruncate(descriptor, SIZE) == 0);
    mapped_file file;
    assert_ok(test, file_map(test->context, descriptor_path(descriptor).text, &file));
    for (int at = 0; at < SIZE; at += PAGE)
        assert_int_equal(file.bytes[at], 0);
    file_release_pages(file.bytes, SIZE);
    uint64_t held = process_resident_memory(getpid());
    for (int at = 0; at < SIZE; at += STEP) {
        assert_int_equal(file.bytes[at], 0);
        file_release_pages(file.bytes + at, 1);
    }
    assert_true(process_resident_memory(getpid()) < held + SIZE / 8);
    file_unmap(&file);
    close(descriptor);
}

static void a_childs_time_is_that_on_the_processor(void **state) {
    (void)state;
    const char *const none[] = {NULL};
    int idle = process_start(&(child_process){(const char *[]){"sleep", "600", NULL}, none, .log = STDERR_FILENO});
    int busy = process_start(&(child_process){(const char *[]){"sh", "-c", "ulimit -c 0; while :; do :; done", NULL},
                                              none, .log = STDERR_FILENO});
    bool is_limited = process_allow_seconds(idle, 0) && process_allow_seconds(busy, 0);
    for (int tick = 0; is_limited && tick < 6000 && !process_has_ended(busy); tick++)
        usleep(10000);
    bool only_busy_ended = process_has_ended(busy) && !process_has_ended(idle);
    process_stop(busy);
    process_stop(idle);
    if (!is_limited)
        skip();
    assert_true(only_busy_ended);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_release_takes_the_neighbours_that_a_fault_mapped), TEST(a_childs_time_is_that_on_the_processor),
        TEST(a_file_in_memory_opens_by_path_and_its_pages_can_leave), TEST(random_numbers_differ)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
