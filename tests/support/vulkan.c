#include "vulkan.h"

#include "device/device.h"
#include "engine/serving.h"

#include <stdlib.h>
#include <string.h>

void require_vulkan(fixture *test) {
    if (!strstr(run(test, WITH_VULKAN "llama-server --list-devices").out, "Vulkan0")) {
        print_message("skipped: there is no Vulkan device; install mesa-vulkan-drivers\n");
        skip();
    }
}

void show_vulkan(void) {
    setenv("GGML_VK_VISIBLE_DEVICES", "0", 1);
    /* ggml spins while it waits, which would starve a team of threads. */
    setenv("LP_NUM_THREADS", "0", 1);
    /* One for all builds: compiling takes half a minute, and minutes under the sanitizers. */
    setenv("MESA_SHADER_CACHE_DIR", SOURCE_FOLDER "/build", 0);
}

void use_vulkan(fixture *test, uint64_t memory) {
    engine_gpu gpus[MAX_GPUS];
    if (engine_find_gpus(gpus, true) == 0)
        require_vulkan(test);
    assert_ok(test, snug_configure(test->context, &(snug_settings){.device = "Vulkan0", .device_memory = memory}) &&
                        device_start(test->context));
}

json_t *device_report(fixture *test) {
    json_t *result = json_object();
    json_array_append_new(test->kept, result);
    assert_ok(test, device_record(test->context, result));
    return result;
}
