/* What leaves the device between steps: weights that are done with, and finished sums. */
#include "device/state.h"

/* Without a key, it frees everything. */
static bool forget(device *self, void *key) {
    if (!key)
        device_free_buffers(self);
    for (size_t i = self->slab_count; key && i-- > 0;)
        if (self->slabs[i].kind != WORK_SUMS && self->slabs[i].key == *(uint64_t *)key)
            slab_remove(self, &self->slabs[i]);
    return true;
}

void device_forget(snug_context *context, uint64_t key) {
    if (context->device && !context->device->is_lost)
        device_run(context->device, forget, &key);
}

void device_empty(snug_context *context) {
    if (context->device && !context->device->is_lost)
        device_run(context->device, forget, NULL);
}

static bool collect_sums(device *self, void *user) {
    (void)user;
    for (size_t i = self->slab_count; i-- > 0;) {
        if (self->slabs[i].kind != WORK_SUMS)
            continue;
        if (!slab_send_home(self, &self->slabs[i]))
            return false;
        slab_remove(self, &self->slabs[i]);
    }
    return true;
}

bool device_collect_sums(snug_context *context) {
    return !context->device || device_run(context->device, collect_sums, NULL);
}

bool device_end_sums(snug_context *context, bool passed) {
    if (passed && device_collect_sums(context))
        return true;
    device_empty(context);
    return false;
}
