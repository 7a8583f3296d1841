#include "os/host.h"

#include "base/size.h"
#include "os/system.h"

#include <inttypes.h>
#include <omp.h>
#include <sys/random.h>
#include <time.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

int host_cores(void) {
    uint64_t cores = omp_get_num_procs(), allowed = system_allowed_cores();
    return (int)MIN(cores, allowed);
}

uint64_t host_memory_left(const snug_context *context) {
    if (!context->settings.memory)
        return context->memory;
    host_trim_memory();
    uint64_t held = host_resident_memory();
    return context->memory - MIN(held, context->memory);
}

bool host_refuse_cap(snug_context *context, const char *what, uint64_t cap) {
    /* Some reserves grow with the cap, and what the process holds varies from run to run. */
    uint64_t megabytes = (cap + cap / 16) / 1000000 + 3;
    return fail_as(context, ERROR_OUT_OF_MEMORY,
                   "%s needs more memory, and %s may be used; raise --memory to %" PRIu64 "MB", what,
                   size_describe(context->memory).text, megabytes);
}

bool host_require_memory(snug_context *context, const char *what, uint64_t bytes) {
    return bytes <= host_memory_left(context) || host_refuse_cap(context, what, host_resident_memory() + bytes);
}

bool host_runs(cpu_level level) {
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (level == CPU_AVX2)
        return avx2;
    if (level == CPU_AVX512)
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__)
    if (level == CPU_NEON)
        return true;
#endif
    return level == CPU_SCALAR;
}

bool host_has_dot_products(cpu_level level) {
#if defined(__x86_64__)
    if (level == CPU_AVX512)
        return __builtin_cpu_supports("avx512vnni");
    /* AVX2 chosen over AVX-512 means plain AVX2. */
    return level == CPU_AVX2 && !host_runs(CPU_AVX512) && __builtin_cpu_supports("avxvnni");
#elif defined(__ARM_FEATURE_DOTPROD)
    return level == CPU_NEON;
#elif defined(__aarch64__)
    return level == CPU_NEON && getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return false;
#endif
}

const char *cpu_level_name(cpu_level level) {
    static const char *const names[CPU_LEVEL_COUNT] = {"scalar", "avx2", "avx512", "neon"};
    return names[level];
}

bool host_random(uint64_t *value) {
    return getentropy(value, sizeof *value) == 0;
}

double host_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
