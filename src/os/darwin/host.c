#include "os/host.h"

#include "os/process.h"
#include "os/system.h"

#include <mach/mach.h>
#include <malloc/malloc.h>
#include <sys/resource.h>
#include <sys/sysctl.h>
#include <unistd.h>

static bool ask_kernel(host_flavor_t subject, void *answer, mach_msg_type_number_t words) {
    mach_port_t host = mach_host_self();
    bool ok = host_statistics64(host, subject, answer, &words) == KERN_SUCCESS;
    mach_port_deallocate(mach_task_self(), host);
    return ok;
}

uint64_t system_allowed_cores(void) {
    return UINT64_MAX;
}

uint64_t host_total_memory(void) {
    uint64_t bytes = 0;
    size_t size = sizeof bytes;
    return sysctlbyname("hw.memsize", &bytes, &size, NULL, 0) == 0 ? bytes : 0;
}

/* Pages that are free, hold files or may be purged. Those read ahead count both as free and as a file's. */
uint64_t host_free_memory(void) {
    vm_statistics64_data_t pages;
    if (!ask_kernel(HOST_VM_INFO64, &pages, HOST_VM_INFO64_COUNT))
        return 0;
    return ((uint64_t)pages.free_count + pages.external_page_count + pages.purgeable_count - pages.speculative_count) *
           vm_kernel_page_size;
}

uint64_t host_resident_memory(void) {
    return process_resident_memory(getpid());
}

/* In bytes here, where Linux counts kilobytes. */
uint64_t host_peak_memory(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? (uint64_t)usage.ru_maxrss : 0;
}

/* Its allocator has no such setting. */
void host_limit_heap_slack(void) {
}

/* Apple silicon has pages of one size. */
void host_prefer_large_pages(void *bytes, uint64_t size) {
    (void)bytes, (void)size;
}

void host_trim_memory(void) {
    malloc_zone_pressure_relief(NULL, 0);
}

void host_processor_seconds(double *busy, double *idle) {
    host_cpu_load_info_data_t load = {0};
    ask_kernel(HOST_CPU_LOAD_INFO, &load, HOST_CPU_LOAD_INFO_COUNT);
    *busy = *idle = 0;
    for (int state = 0; state < CPU_STATE_MAX; state++)
        *(state == CPU_STATE_IDLE ? idle : busy) += (double)load.cpu_ticks[state] / (double)sysconf(_SC_CLK_TCK);
}
