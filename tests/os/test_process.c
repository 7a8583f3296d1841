#include "base/file.h"
#include "os/host.h"
#include "os/process.h"
#include "support/support.h"

#include <unistd.h>

static void a_file_in_memory_opens_by_path_and_its_pages_can_leave(void **state) {
    enum { SIZE = 32 << 20, PAGE = 4096 };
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

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_file_in_memory_opens_by_path_and_its_pages_can_leave),
                                       TEST(random_numbers_differ)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
