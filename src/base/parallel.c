#include "base/parallel.h"

#include <omp.h>

int parallel_workers(const snug_context *context) {
    return omp_in_parallel() ? 1 : context->threads;
}

bool parallel_for(snug_context *context, int64_t count, parallel_task *task, void *user) {
    int workers = parallel_workers(context);
    if (workers == 1 || count <= 1) {
        for (int64_t index = 0; index < count; index++)
            if (!context_running(context) || !task(user, index, 0))
                return false;
        return true;
    }
    atomic_bool ok = true;
#pragma omp parallel for schedule(dynamic) num_threads(workers)
    for (int64_t index = 0; index < count; index++)
        if (atomic_load(&ok) && !(context_running(context) && task(user, index, omp_get_thread_num())))
            atomic_store(&ok, false);
    return atomic_load(&ok);
}

int parallel_suspend(void) {
    int suspended = omp_get_max_threads();
    omp_set_num_threads(1);
    return suspended;
}

void parallel_resume(int suspended) {
    omp_set_num_threads(suspended);
}
