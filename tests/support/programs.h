/* Programs that some tests use and a developer may lack. .ci/run installs them all. */
#pragma once

#include "support.h"

/* Without it, the test says so and skips. */
static inline void require_program(fixture *test, const char *name) {
    if (run(test, "command -v %s", name).status != 0) {
        print_message("skipped: %s is not installed\n", name);
        skip();
    }
}
