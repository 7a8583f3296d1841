/* A team's messages over MPI. An error within MPI, such as a dead rank, ends the job: that is MPI's default. */
#include "mpi_link.h"

#include <mpi.h>
#include <sched.h>
#include <unistd.h>

/* MPI's own waits spin. A message that is on its way comes within the first tries, and only tests move it along. */
enum { EAGER_TRIES = 4096, SLEEP_MICROSECONDS = 200 };

static bool await(MPI_Request *request) {
    for (int64_t tries = 0;; tries++) {
        int is_done = 0;
        if (MPI_Request_get_status(*request, &is_done, MPI_STATUS_IGNORE) != MPI_SUCCESS || is_done)
            return MPI_Wait(request, MPI_STATUS_IGNORE) == MPI_SUCCESS;
        if (tries < EAGER_TRIES)
            sched_yield();
        else
            usleep(SLEEP_MICROSECONDS);
    }
}

/* MPI libraries buffer messages as short as SNUG_SHORT_MESSAGE. */
static bool send_bytes(void *user, int to, const void *bytes, size_t size) {
    (void)user;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(bytes, (int)size, MPI_BYTE, to, 0, MPI_COMM_WORLD, &request);
    return await(&request);
}

static bool receive_bytes(void *user, int from, void *bytes, size_t size) {
    (void)user;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(bytes, (int)size, MPI_BYTE, from, 0, MPI_COMM_WORLD, &request);
    return await(&request);
}

static bool poll_messages(void *user, int from, bool *has_message) {
    (void)user;
    int found = 0;
    bool ok = MPI_Iprobe(from, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE) == MPI_SUCCESS;
    *has_message = found;
    return ok;
}

/* A launcher may have given each rank on a host cores of its own, or all the same ones. */
static void count_neighbours(snug_team *team) {
    MPI_Comm host;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &team->sharing_memory);
#ifdef __linux__
    cpu_set_t own;
    CPU_ZERO(&own);
    bool is_known = sched_getaffinity(0, sizeof own, &own) == 0;
    for (int rank = 0; rank < team->sharing_memory; rank++) {
        cpu_set_t other = own;
        MPI_Bcast(&other, sizeof other, MPI_BYTE, rank, host);
        CPU_AND(&other, &other, &own);
        team->sharing_cores += !is_known || CPU_COUNT(&other) > 0;
    }
#else
    team->sharing_cores = team->sharing_memory; /* macOS binds no process to cores */
#endif
    MPI_Comm_free(&host);
}

static void join(snug_team *team) {
    int provided = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    *team = (snug_team){.send = send_bytes, .receive = receive_bytes, .poll = poll_messages};
    MPI_Comm_rank(MPI_COMM_WORLD, &team->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &team->size);
    count_neighbours(team);
}

static void leave(void) {
    MPI_Finalize();
}

const mpi_link SNUG_MPI_LINK = {join, leave};
