/* What this machine offers the process. A container's limits count. */
#pragma once

#include "base/context.h"

int host_cores(void);
uint64_t host_total_memory(void);
uint64_t host_free_memory(void);
/* What this process holds now, mapped files included. */
uint64_t host_resident_memory(void);
uint64_t host_peak_memory(void);
/* From now on no thread of the process keeps much more than HOST_HEAP_SLACK of freed memory. By default each may keep
 * 64 MiB. */
enum { HOST_HEAP_SLACK = 8 << 20 };
void host_limit_heap_slack(void);
/* Hands freed memory back to the system. */
void host_trim_memory(void);
/* What work that starts now may hold. A cap that the user gives is on the whole process; the default is on what was
 * free beside it. */
uint64_t host_memory_left(const snug_context *context);
/* Always false. Says that `what` does not fit, and names a cap with a little room above `cap`. */
bool host_refuse_cap(snug_context *context, const char *what, uint64_t cap);
/* Refuses unless `bytes` more fit in what is left. */
bool host_require_memory(snug_context *context, const char *what, uint64_t bytes);
bool host_runs(cpu_level level);
/* Whether those kernels may sum four products of bytes in one step: VNNI, or Arm's DotProd. */
bool host_has_dot_products(cpu_level level);
/* Asks that this memory come in large pages, which are several times as quick to touch first. */
void host_prefer_large_pages(void *bytes, uint64_t size);
const char *cpu_level_name(cpu_level level);
/* Seconds that all cores together have worked and idled, counting stolen time as work. 0 where the system is silent. */
void host_processor_seconds(double *busy, double *idle);
bool host_random(uint64_t *value);
/* Seconds on a clock that never steps back. */
double host_seconds(void);
