/* Work on several threads, and the context that they share. */
#include "base/parallel.h"
#include "support/support.h"

#include <omp.h>
#include <pthread.h>

enum { COUNT = 64 };

typedef struct {
    snug_context *context;
    atomic_int visits[COUNT], busy[COUNT], clashes, strays, threads;
    int64_t failing, cancelling;
    pthread_t caller;
} tally;

static bool visit(void *user, int64_t index, int worker) {
    tally *job = user;
    job->clashes += worker >= job->context->threads || job->busy[worker]++;
    job->visits[index]++;
    job->threads = omp_get_num_threads();
    if (index == job->cancelling)
        snug_cancel(job->context);
    context_progress(job->context, "counting", 0);
    job->busy[worker]--;
    if (index == job->failing)
        context_record_error(job->context, "index %d", (int)index);
    return index != job->failing;
}

static void hear(void *user, const char *phase, double fraction) {
    (void)phase, (void)fraction;
    tally *job = user;
    job->strays += !pthread_equal(pthread_self(), job->caller);
}

static void start(fixture *test, int threads, tally *job) {
    *job = (tally){.context = test->context, .failing = -1, .cancelling = -1, .caller = pthread_self()};
    assert_ok(test, snug_configure(test->context, &(snug_settings){.threads = threads, .progress = hear, .user = job}));
}

static void each_index_runs_once_on_a_worker_of_its_own(void **state) {
    fixture *test = *state;
    for (int threads = 1; threads <= 5; threads += 2) {
        tally job;
        start(test, threads, &job);
        assert_ok(test, parallel_for(test->context, 0, visit, &job) && parallel_for(test->context, COUNT, visit, &job));
        for (int i = 0; i < COUNT; i++)
            assert_int_equal(job.visits[i], 1);
        assert_int_equal(job.threads, threads);
        assert_int_equal(job.clashes + job.strays, 0);
    }
}

static bool visit_inside(void *user, int64_t index, int worker) {
    (void)index, (void)worker;
    tally *outer = user, inner = {.context = outer->context, .failing = -1, .cancelling = -1};
    bool ok = parallel_for(outer->context, COUNT, visit, &inner);
    outer->visits[0] += inner.visits[COUNT - 1];
    outer->clashes += parallel_workers(outer->context) != 1;
    return ok;
}

static void nested_work_stays_on_its_thread(void **state) {
    fixture *test = *state;
    tally job;
    start(test, 3, &job);
    assert_ok(test, parallel_for(test->context, COUNT, visit_inside, &job));
    assert_int_equal(job.visits[0], COUNT);
    assert_int_equal(job.clashes + job.strays, 0);
}

static void failure_and_cancellation_stop_the_work(void **state) {
    fixture *test = *state;
    tally job;
    for (int threads = 3; threads >= 1; threads -= 2) {
        start(test, threads, &job);
        job.failing = 5;
        assert_fails(test, parallel_for(test->context, COUNT, visit, &job), "index 5");
    }
    assert_int_equal(job.visits[6], 0);
    start(test, 1, &job);
    job.cancelling = 2;
    assert_fails(test, parallel_for(test->context, COUNT, visit, &job), "interrupted");
    assert_int_equal(job.visits[3], 0);
    start(test, 3, &job);
    assert_fails(test, parallel_for(test->context, COUNT, visit, &job), "interrupted");
    assert_int_equal(job.visits[0], 0);
}

static void the_first_cause_stands_and_gains_its_place(void **state) {
    fixture *test = *state;
    context_record_error(test->context, "bad %s", "\x1b");
    context_record_error(test->context, "a consequence");
    assert_false(fail_within(test->context, "line %d", 3));
    assert_string_equal(snug_error(test->context), "line 3: bad ?");
    assert_fails(test, snug_configure(test->context, &(snug_settings){.threads = -1}), "number of threads");
    assert_fails(test, snug_configure(test->context, &(snug_settings){.cpu = "z80"}), "'z80'");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_index_runs_once_on_a_worker_of_its_own),
        TEST(nested_work_stays_on_its_thread),
        TEST(failure_and_cancellation_stop_the_work),
        TEST(the_first_cause_stands_and_gains_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
