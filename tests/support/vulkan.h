/* A real ggml GPU for tests: Mesa's software Vulkan device, from Debian's mesa-vulkan-drivers. */
#pragma once

#include "support.h"

/* Put it before a command. ggml passes over a software device unless told to take it. */
#define WITH_VULKAN "GGML_VK_VISIBLE_DEVICES=0 "

/* Without the device, the test says so and skips. */
void require_vulkan(fixture *test);
