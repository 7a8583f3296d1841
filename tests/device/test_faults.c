/* Devices that go wrong. This program stands between snug and ggml's real Vulkan back end, and makes it misbehave. */
#include "device/device.h"
#include "support/vulkan.h"

#include <dlfcn.h>
#include <ggml-backend.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef enum { SOUND, SLOW, DROPS_LOW_PARTS, LACKS_COPIES, FULL, FAILS, ABORTS, THROWS, EXITS } fault;

static struct {
    fault fault;
    bool looks_real, is_busy, refuses_questions;
    int refusals; /* of the next allocations */
    char notes[2048];
} stage;

/* A lost device's buffers are left alone on purpose. */
int __lsan_is_turned_off(void);  // NOLINT(bugprone-reserved-identifier)
int __lsan_is_turned_off(void) { // NOLINT(bugprone-reserved-identifier)
    return 1;
}

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

struct ggml_tensor *ggml_sub(struct ggml_context *ctx, struct ggml_tensor *a, struct ggml_tensor *b) {
    return REAL(ggml_sub)(ctx, a, stage.fault == DROPS_LOW_PARTS ? a : b);
}

bool ggml_backend_supports_op(ggml_backend_t backend, const struct ggml_tensor *op) {
    return !(stage.fault == LACKS_COPIES && op->op == GGML_OP_CONT && op->type == GGML_TYPE_F16) &&
           REAL(ggml_backend_supports_op)(backend, op);
}

ggml_backend_buffer_t ggml_backend_alloc_buffer(ggml_backend_t backend, size_t size) {
    return stage.fault == FULL || stage.refusals-- > 0 ? NULL : REAL(ggml_backend_alloc_buffer)(backend, size);
}

enum ggml_status ggml_backend_graph_compute(ggml_backend_t backend, struct ggml_cgraph *cgraph) {
    /* The products that are timed start from a fill. A fast card is done with them at once. */
    if (ggml_graph_node(cgraph, 0)->op == GGML_OP_FILL && stage.fault != FAILS)
        return stage.fault == SLOW && usleep(50000) ? GGML_STATUS_FAILED : GGML_STATUS_SUCCESS;
    if (stage.fault == ABORTS)
        ggml_abort("src/device.cu", 1, "fell off the bus");
    if (stage.fault == THROWS) /* std::__throw_bad_alloc */
        ((void (*)(void))dlsym(RTLD_DEFAULT, "_ZSt17__throw_bad_allocv"))();
    if (stage.fault == EXITS)
        exit(1);
    return stage.fault == FAILS ? GGML_STATUS_FAILED : REAL(ggml_backend_graph_compute)(backend, cgraph);
}

void ggml_backend_dev_get_props(ggml_backend_dev_t device, struct ggml_backend_dev_props *props) {
    if (stage.refuses_questions)
        ggml_abort("src/device.cu", 1, "out of memory");
    REAL(ggml_backend_dev_get_props)(device, props);
    props->description = stage.looks_real ? "A Card" : "llvmpipe";
    props->memory_free = stage.is_busy ? props->memory_total / 10 : props->memory_free;
}

static void keep_note(void *user, const char *message) {
    (void)user;
    strncat(stage.notes, message, sizeof stage.notes - strlen(stage.notes) - 1);
}

/* Afresh. */
static bool start(fixture *test, const char *name, fault what) {
    context_close_device(test->context);
    stage.fault = what;
    stage.notes[0] = '\0';
    return snug_configure(test->context, &(snug_settings){.device = name, .note = keep_note}) &&
           device_start(test->context);
}

enum { SIDE = 64 };
static float ones[SIDE * SIDE];

static device_weight weight_of_ones(fixture *test, bool approximate) {
    static model_tensor tensor = {"ones", .dimensions = 2, .shape = {SIDE, SIDE, 1, 1}, .data = (uint8_t *)ones};
    tensor.type = tensor_type_of(GGML_TYPE_F32);
    for (int i = 0; i < SIDE * SIDE; i++)
        ones[i] = 1;
    return (device_weight){&tensor, device_new_key(test->context), approximate};
}

static bool multiplies(fixture *test) {
    float out[SIDE] = {0};
    device_product work = {weight_of_ones(test, false), 0, SIDE, 1, ones, SIDE, out, .out_stride = SIDE};
    return device_multiply(test->context, &work) && fabsf(out[SIDE - 1] - SIDE) < 1e-3F;
}

static void only_a_real_free_fast_and_sound_gpu_is_the_default(void **state) {
    fixture *test = *state;
    use_vulkan(test, 0);
    assert_ok(test, start(test, NULL, SOUND) && !*device_identity(test->context) && !*stage.notes);
    stage.looks_real = true;
    assert_ok(test, start(test, "none", SOUND) && !*device_identity(test->context));
    assert_ok(test, start(test, NULL, SOUND));
    assert_contains(stage.notes, "Multiplying on Vulkan0 (A Card)");
    assert_contains(device_identity(test->context), "Vulkan, A Card");
    assert_ok(test, start(test, NULL, SLOW) && !*device_identity(test->context));
    assert_contains(stage.notes, "Passing over Vulkan0: it multiplies only");
    assert_ok(test, start(test, "Vulkan0", SLOW) && *device_identity(test->context));
    assert_ok(test, start(test, NULL, FAILS) && !*device_identity(test->context));
    assert_contains(stage.notes, "Passing over Vulkan0");
    stage.is_busy = true;
    assert_ok(test, start(test, NULL, SOUND) && !*device_identity(test->context));
    assert_contains(stage.notes, "Passing over Vulkan0, which has only");
    stage.refuses_questions = true;
    assert_ok(test, start(test, NULL, SOUND) && !*device_identity(test->context));
    stage.looks_real = stage.is_busy = stage.refuses_questions = false;
}

static void work_that_the_device_gets_wrong_or_lacks_stays_on_the_cpu(void **state) {
    fixture *test = *state;
    use_vulkan(test, 0);
    assert_ok(test, start(test, "vulkan0", DROPS_LOW_PARTS));
    assert_contains(stage.notes, "The CPU keeps exact products: on device Vulkan0 they err by");
    assert_true(!device_weight_bytes(test->context, weight_of_ones(test, false)));
    assert_true(device_weight_bytes(test->context, weight_of_ones(test, true)));
    assert_ok(test, start(test, "Vulkan0", LACKS_COPIES));
    assert_contains(stage.notes, "The CPU keeps calibration's products: device Vulkan0 lacks ggml's CONT");
    assert_true(json_is_true(result_get(device_report(test), "device.does.sums")));
    assert_fails(test, start(test, "Vulkan0", FAILS), "can do none of the work");
}

static void a_failed_allocation_makes_room_or_is_an_error(void **state) {
    fixture *test = *state;
    stage.fault = SOUND;
    use_vulkan(test, 0);
    assert_ok(test, multiplies(test));
    stage.refusals = 1;
    assert_ok(test, multiplies(test));
    stage.fault = FULL;
    assert_fails(test, multiplies(test), "device Vulkan0 has no room for");
    stage.fault = SOUND;
    assert_ok(test, multiplies(test));
}

static void a_lost_device_is_an_error(void **state) {
    static const struct {
        fault what;
        const char *cause;
    } CASES[] = {{FAILS, "device Vulkan0 failed"},
                 {THROWS, "device Vulkan0 is lost: its driver reported a fault"},
                 {ABORTS, "device Vulkan0 is lost: src/device.cu:1: fell off the bus; --device cpu"}};
    fixture *test = *state;
    use_vulkan(test, 0);
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        assert_ok(test, start(test, "Vulkan0", SOUND));
        pid_t child = fork();
        stage.fault = child == 0 ? EXITS : CASES[i].what;
        bool ok = multiplies(test);
        if (child == 0)
            _exit(0);
        assert_fails(test, ok, CASES[i].cause);
        int status = 0;
        assert_true(waitpid(child, &status, 0) == child && WIFEXITED(status));
        assert_int_equal(WEXITSTATUS(status), SNUG_ERROR);
    }
    stage.fault = SOUND;
    assert_fails(test, multiplies(test), "it failed earlier");
}

int main(void) {
    show_vulkan();
    const struct CMUnitTest tests[] = {
        TEST(only_a_real_free_fast_and_sound_gpu_is_the_default),
        TEST(work_that_the_device_gets_wrong_or_lacks_stays_on_the_cpu),
        TEST(a_failed_allocation_makes_room_or_is_an_error),
        TEST(a_lost_device_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
