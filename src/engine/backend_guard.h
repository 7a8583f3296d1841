/* The guard of engine/guard.h, for work on a GPU. */
#pragma once

/* Runs `step`, and gives NULL; or the cause, if ggml aborts or throws within it. */
const char *engine_guard_device(void (*step)(void *user), void *user);
