#include "support/mock_hub.h"

#include "base/file.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void add_file(text *reply, const char *request, const mapped_file *file, mock_faults faults) {
    const char *range = faults.ignore_range ? NULL : strstr(request, "Range: bytes=");
    size_t start = range ? strtoul(strchr(range, '=') + 1, NULL, 10) : 0, size = file->size;
    start = MIN(start, size);
    text_printf(reply, "HTTP/1.1 %d OK\r\nConnection: close\r\nContent-Length: %zu\r\n", range ? 206 : 200,
                size - start);
    if (range)
        text_printf(reply, "Content-Range: bytes %zu-%zu/%zu\r\n", start, size - 1, size);
    text_printf(reply, "\r\n");
    size_t end = MIN(size, faults.never_past ? faults.never_past : size);
    end = MIN(end, faults.cut_after ? start + faults.cut_after : size);
    if (end > start)
        text_add(reply, file->bytes + start, end - start);
}

static void compose(text *reply, const char *request, mock_faults faults) {
    char path[512] = "site";
    if (sscanf(request, "GET %500s", path + 4) != 1 || !strstr(path, ".safetensors") || strstr(path, ".json"))
        faults = (mock_faults){0};
    const char *served = path + 4;
    char listing[sizeof path + 8];
    snprintf(listing, sizeof listing, "%s/.list", path);
    mapped_file file = {0};
    snug_context reader = {0};
    if (faults.redirect_to)
        text_printf(reply, "HTTP/1.1 302 Found\r\nConnection: close\r\nLocation: %s%s\r\n\r\n", faults.redirect_to,
                    served);
    else if (faults.status || !file_map(&reader, file_is_folder(path) ? listing : path, &file))
        text_printf(reply, "HTTP/1.1 %d No\r\nConnection: close\r\n\r\n", faults.status ? faults.status : 404);
    else
        add_file(reply, request, &file, faults);
    file_unmap(&file);
    context_begin(&reader);
}

static void answer(mock_hub *hub, int connection) {
    char request[4096] = "";
    ssize_t got = 0;
    for (size_t length = 0; !strstr(request, "\r\n\r\n"); length += got)
        if ((got = read(connection, request + length, sizeof request - 1 - length)) <= 0)
            return;
    pthread_mutex_lock(&hub->mutex);
    text_add(&hub->requests, request, strlen(request));
    mock_faults faults = hub->faults;
    pthread_mutex_unlock(&hub->mutex);
    text reply = {0};
    compose(&reply, request, faults);
    send(connection, reply.bytes, reply.length, MSG_NOSIGNAL);
    text_free(&reply);
}

static void *serve(void *user) {
    mock_hub *hub = user;
    for (int connection; (connection = accept4(hub->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(connection))
        answer(hub, connection);
    return NULL;
}

void mock_hub_start(mock_hub *hub) {
    *hub = (mock_hub){.listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), .mutex = PTHREAD_MUTEX_INITIALIZER};
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof place;
    assert_true(hub->listener >= 0 && bind(hub->listener, (struct sockaddr *)&place, size) == 0 &&
                listen(hub->listener, 16) == 0 && getsockname(hub->listener, (struct sockaddr *)&place, &size) == 0 &&
                pthread_create(&hub->thread, NULL, serve, hub) == 0);
    snprintf(hub->address, sizeof hub->address, "http://127.0.0.1:%d", ntohs(place.sin_port));
}

void mock_hub_stop(mock_hub *hub) {
    if (!*hub->address)
        return;
    shutdown(hub->listener, SHUT_RDWR);
    pthread_join(hub->thread, NULL);
    close(hub->listener);
    text_free(&hub->requests);
    *hub->address = '\0';
}

void mock_hub_misbehave(mock_hub *hub, mock_faults faults) {
    pthread_mutex_lock(&hub->mutex);
    hub->faults = faults;
    pthread_mutex_unlock(&hub->mutex);
}

const char *mock_hub_requests(fixture *test, mock_hub *hub) {
    pthread_mutex_lock(&hub->mutex);
    const char *requests = pool_string(&test->memory, hub->requests.bytes, hub->requests.length);
    text_free(&hub->requests);
    pthread_mutex_unlock(&hub->mutex);
    return requests;
}

void mock_hub_publish(fixture *test, const char *folder, const char *revision, const char *commit) {
    static const char script[] =
        "set -e; api=$PWD/site/api/models/owner/model; files=site/owner/model/resolve\n"
        "mkdir -p $api/revision $files; cp -r $folder $files/$commit; cd $folder\n"
        "echo '{\"sha\": \"'$commit'\"}' | tee $api/revision/$commit > $api/revision/$revision\n"
        "entry() {\n"
        "  size=$(stat -c %s $1); printf '{\"path\": \"%s\", \"size\": %d' ${1#./} $size\n"
        "  [ -d $1 ] || printf ', \"oid\": \"%.40s\"' \"$({ printf 'blob %d\\0' $size; cat $1; } | sha1sum)\"\n"
        "  [[ $1 != *.safetensors ]] || printf ', \"lfs\": {\"oid\": \"%.64s\"}' \"$(sha256sum $1)\"\n"
        "  echo },; }\n"
        "for d in $(find . -type d); do\n"
        "  mkdir -p $api/tree/$commit/$d\n"
        "  { echo [; for f in $d/*; do entry $f; done; echo '{}]'; } > $api/tree/$commit/$d/.list\n"
        "done";
    run_ok(test, "folder=%s revision=%s commit=%s\n%s", folder, revision, commit, script);
}
