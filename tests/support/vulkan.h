/* A real ggml GPU for tests: Mesa's software Vulkan device, from Debian's mesa-vulkan-drivers. */
#pragma once

#include "support.h"

/* Put it before a command. ggml passes over a software device unless told to take it. */
#define WITH_VULKAN "GGML_VK_VISIBLE_DEVICES=0 "

/* Without the device, the test says so and skips. */
void require_vulkan(fixture *test);
/* For a whole test program, before its first use of ggml. Its commands share their compiled shaders too. */
void show_vulkan(void);
/* After that, opens the device in the test's context, or skips. `memory` may be 0. */
void use_vulkan(fixture *test, uint64_t memory);
/* What the device did since the last report, as a command would record it. */
json_t *device_report(fixture *test);
