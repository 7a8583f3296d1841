#include "vulkan.h"

#include <string.h>

void require_vulkan(fixture *test) {
    if (!strstr(run(test, WITH_VULKAN "llama-server --list-devices").out, "Vulkan0")) {
        print_message("skipped: there is no Vulkan device; install mesa-vulkan-drivers\n");
        skip();
    }
}
