/* One thread at a time works on the device, and a fault in ggml becomes an error. */
#include "device/state.h"
#include "engine/backend_guard.h"

typedef struct {
    device *self;
    device_step *step;
    void *user;
    bool ok;
} guarded_step;

static void take_step(void *user) {
    guarded_step *call = user;
    call->self->traffic = TRAFFIC_ACTIVATIONS;
    call->ok = call->step(call->self, call->user) && device_flush(call->self);
    if (!call->ok)
        pending_reset(call->self);
}

bool device_run(device *self, device_step *step, void *user) {
    guarded_step call = {self, step, user, false};
    pthread_mutex_lock(&self->lock);
    const char *fault = self->is_lost ? "it failed earlier" : engine_guard_device(take_step, &call);
    if (fault) {
        self->is_lost = true;
        call.ok = fail(self->context, "device %s is lost: %s; --device cpu works without it", self->name, fault);
    }
    pthread_mutex_unlock(&self->lock);
    return call.ok;
}
