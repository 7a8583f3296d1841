#include "os/darwin/glibc.h"

#undef qsort_r

static const char DIGITS[] = "0123456789";

void *mempcpy(void *to, const void *from, size_t size) {
    return (char *)memcpy(to, from, size) + size;
}

void *memrchr(const void *bytes, int sought, size_t size) {
    for (const unsigned char *at = (const unsigned char *)bytes + size; at != bytes;)
        if (*--at == (unsigned char)sought)
            return (void *)at;
    return NULL;
}

int strverscmp(const char *a, const char *b) {
    for (;; a++, b++) {
        size_t first = strspn(a, DIGITS), second = strspn(b, DIGITS);
        if (first && second && first != second)
            return first < second ? -1 : 1;
        if (*a != *b || !*a)
            return (unsigned char)*a - (unsigned char)*b;
    }
}

typedef struct {
    int (*compare)(const void *, const void *, void *);
    void *user;
} ordering;

static int compare_by(void *user, const void *a, const void *b) {
    const ordering *order = user;
    return order->compare(a, b, order->user);
}

void glibc_qsort_r(void *items, size_t count, size_t size, int compare(const void *, const void *, void *),
                   void *user) {
    qsort_r(items, count, size, &(ordering){compare, user}, compare_by);
}
