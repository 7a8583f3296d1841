/* ggml's GPU back ends have no way to report a fault: CUDA's aborts, and Vulkan's throws or exits. */
#pragma once

/* Runs `step`, and gives NULL; or if ggml aborts or throws within it, jumps out and gives the cause. An exit cannot be
 * undone, but its status becomes that of an error, where ggml's would read as a verdict. */
const char *engine_guard_device(void (*step)(void *user), void *user);
