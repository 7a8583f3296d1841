/* The one way onto other cores. Results must not depend on which worker takes which index, so split work by the shape
 * of the problem, never by the number of threads. */
#pragma once

#include "base/context.h"

/* `worker` is below parallel_workers(), for picking scratch space. Return false after fail(). */
typedef bool parallel_task(void *user, int64_t index, int worker);

/* Stops early on failure or cancellation. Called from inside a task, it runs on that thread alone, unless that task is
 * the only one. */
bool parallel_for(snug_context *context, int64_t count, parallel_task *task, void *user);
int parallel_workers(const snug_context *context);

/* Between these two, oneDNN stays on this thread, which makes its sums repeatable. */
int parallel_suspend(void);
void parallel_resume(int suspended);
