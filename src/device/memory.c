/* The device's memory: a few working buffers, and slabs, of which the one unused for longest makes way. */
#include "base/size.h"
#include "device/state.h"

#include <stdlib.h>
#include <string.h>

/* Temporaries take about this many times slab_floats. */
enum { WORKING_SLABS = 12 };

static void release(device *self, ggml_backend_buffer_t *buffer) {
    if (!*buffer)
        return;
    self->held -= ggml_backend_buffer_get_size(*buffer);
    self->has_freed = true;
    ggml_backend_buffer_free(*buffer);
    *buffer = NULL;
}

void slab_remove(device *self, slab *gone) {
    release(self, &gone->buffer);
    *gone = self->slabs[--self->slab_count];
}

bool slab_send_home(device *self, const slab *sums) {
    int64_t length = slab_row_length(sums);
    float *staged = device_reserve_staging(self, sums->rows * length * sizeof *staged);
    if (!staged)
        return false;
    device_read(self, sums->buffer, 0, staged, sums->rows * length * sizeof *staged, TRAFFIC_SUMS);
    for (int64_t row = 0; row < sums->rows; row++)
        memcpy(slab_home_row(sums, row), staged + row * length, length * sizeof *staged);
    return true;
}

static slab *oldest_slab(const device *self) {
    slab *oldest = NULL;
    for (size_t i = 0; i < self->slab_count; i++)
        if (self->slabs[i].used_at < (oldest ? oldest->used_at : self->pinned_after + 1))
            oldest = &self->slabs[i];
    return oldest;
}

/* Another program may take memory at any time. What is held then becomes the budget. */
static ggml_backend_buffer_t allocate(device *self, uint64_t bytes) {
    for (;;) {
        slab *oldest = oldest_slab(self);
        if (self->held + bytes <= (oldest ? self->budget : self->capacity)) {
            ggml_backend_buffer_t buffer = ggml_backend_alloc_buffer(self->backend, bytes);
            if (buffer) {
                self->held += ggml_backend_buffer_get_size(buffer);
                self->done.peak_bytes = MAX(self->done.peak_bytes, self->held);
                return buffer;
            }
            self->budget = MIN(self->budget, self->held);
        }
        if (!oldest)
            return fail_null_as(self->context, ERROR_OUT_OF_MEMORY,
                                "device %s has no room for %s beside the %s in use; %s, or use --device cpu",
                                self->name, size_describe(bytes).text, size_describe(self->held).text,
                                self->held + bytes > self->capacity ? "raise --device-memory"
                                                                    : "free some of its memory");
        if (oldest->kind == WORK_SUMS && !slab_send_home(self, oldest))
            return NULL;
        slab_remove(self, oldest);
    }
}

bool device_reserve(device *self, ggml_backend_buffer_t *buffer, uint64_t bytes) {
    if (*buffer && ggml_backend_buffer_get_size(*buffer) >= bytes)
        return true;
    release(self, buffer);
    return (*buffer = allocate(self, bytes));
}

void *device_reserve_staging(device *self, uint64_t bytes) {
    if (!self->staging || ggml_backend_buffer_get_size(self->staging) < bytes) {
        ggml_backend_buffer_type_t pinned = ggml_backend_dev_host_buffer_type(self->handle);
        ggml_backend_buffer_free(self->staging);
        self->staging = NULL;
        self->staging = ggml_backend_buft_alloc_buffer(pinned ? pinned : ggml_backend_cpu_buffer_type(), bytes);
    }
    return self->staging ? ggml_backend_buffer_get_base(self->staging) : fail_null_out_of_memory(self->context);
}

ggml_backend_buffer_t device_arena(device *self, uint64_t bytes) {
    return device_reserve(self, &self->arena, bytes) ? self->arena : NULL;
}

uint64_t device_largest_arena(const device *self) {
    return ggml_backend_buft_get_max_size(ggml_backend_dev_buffer_type(self->handle));
}

uint64_t device_capacity(const device *self) {
    return self->capacity;
}

int64_t device_working_floats(const device *self) {
    return self->slab_floats;
}

uint64_t device_room(const snug_context *context) {
    const device *self = context->device;
    return self ? self->budget - MIN(self->budget, WORKING_SLABS * self->slab_floats * sizeof(float)) : UINT64_MAX;
}

bool device_suits(const device *self, uint64_t bytes) {
    return bytes <= self->capacity / 4;
}

int64_t slab_rows(const device *self, int64_t columns) {
    return MAX(self->slab_floats / columns / DEVICE_ROW_STEP, 1) * DEVICE_ROW_STEP;
}

bool slab_find(device *self, slab *wanted) {
    for (size_t i = 0; i < self->slab_count; i++) {
        slab *held = &self->slabs[i];
        if (held->key == wanted->key && held->first_row == wanted->first_row && held->kind == wanted->kind) {
            held->used_at = ++self->clock;
            *wanted = *held;
            return true;
        }
    }
    return false;
}

bool slab_add(device *self, slab *fresh, uint64_t bytes) {
    slab *longer = realloc(self->slabs, (self->slab_count + 1) * sizeof *longer);
    if (!longer)
        return fail_out_of_memory(self->context);
    self->slabs = longer;
    if (!(fresh->buffer = allocate(self, bytes)))
        return false;
    fresh->used_at = ++self->clock;
    self->slabs[self->slab_count++] = *fresh;
    return true;
}

void slab_drop_newest(device *self) {
    for (size_t i = 0; i < self->slab_count; i++)
        if (self->slabs[i].used_at == self->clock)
            slab_remove(self, &self->slabs[i]);
}

void device_free_buffers(device *self) {
    while (self->slab_count > 0)
        slab_remove(self, self->slabs);
    release(self, &self->arena);
    release(self, &self->temporaries);
    ggml_backend_buffer_free(self->staging);
    self->staging = NULL;
    free(self->pending.given);
    self->pending.given = NULL;
    self->pending.given_room = 0;
}
