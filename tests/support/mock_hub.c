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
    size_t last = range ? strtoul(strchr(range, '-') + 1, NULL, 10) : 0, end = last ? MIN(last + 1, size) : size;
    start = MIN(start, end);
    text_printf(reply, "HTTP/1.1 %d OK\r\nConnection: close\r\nContent-Length: %zu\r\n", range ? 206 : 200,
                end - start);
    if (range)
        text_printf(reply, "Content-Range: bytes %zu-%zu/%zu\r\n", start, end - 1, size);
    text_printf(reply, "%s\r\n", faults.headers ? faults.headers : "");
    end = MIN(end, faults.never_past ? faults.never_past : size);
    end = MIN(end, faults.cut_after ? start + faults.cut_after : size);
    if (end > start)
        text_add(reply, file->bytes + start, end - start);
}

static bool is_struck(const char *request, mock_faults faults) {
    char path[512] = "";
    sscanf(request, "GET %500s", path);
    if (faults.unless && strstr(request, faults.unless))
        return false;
    return faults.path_has ? strstr(path, faults.path_has) != NULL
                           : string_ends_with(path, ".safetensors") || string_ends_with(path, ".gguf");
}

static void compose(text *reply, const char *request, mock_faults faults) {
    char path[512] = "site", listing[2 * sizeof path];
    sscanf(request, "GET %500s", path + 4);
    const char *served = path + 4, *cursor = strstr(path, "cursor=");
    path[strcspn(path, "?")] = '\0';
    snprintf(listing, sizeof listing, "%s/.list%s", path, cursor ? cursor + strlen("cursor=") : "");
    mapped_file file = {0};
    snug_context reader = {0};
    if (faults.redirect_to)
        text_printf(reply, "HTTP/1.1 302 Found\r\nConnection: close\r\nLocation: %s%s\r\n\r\n", faults.redirect_to,
                    served);
    else if (faults.status || !file_map(&reader, file_is_folder(path) ? listing : path, &file))
        text_printf(reply, "HTTP/1.1 %d No\r\nConnection: close\r\n%s\r\n", faults.status ? faults.status : 404,
                    faults.headers ? faults.headers : "");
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
    bool strikes = is_struck(request, hub->faults);
    mock_faults faults = strikes ? hub->faults : (mock_faults){0};
    if (strikes && hub->faults.times == 1)
        hub->faults = (mock_faults){0};
    else if (strikes && hub->faults.times)
        hub->faults.times--;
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
        "mkdir -p $api/revision $api/tree/$commit $files; cp -r $folder $files/$commit; cd $folder\n"
        "echo '{\"sha\": \"'$commit'\"}' | tee $api/revision/$commit > $api/revision/$revision\n"
        "entry() {\n"
        "  printf '{\"path\": \"%s\", \"size\": %d' $1 $2\n"
        "  if [ -d $1 ]; then printf ', \"type\": \"directory\"'\n"
        "  elif [[ $1 = *.safetensors || $1 = *.gguf ]]; then\n"
        "    printf ', \"oid\": \"%040d\", \"lfs\": {\"oid\": \"%.64s\"}' 0 \"$(sha256sum $1)\"\n"
        "  else printf ', \"oid\": \"%.40s\"' \"$({ printf 'blob %d\\0' $2; exec cat $1; } | sha1sum)\"; fi\n"
        "  echo },; }\n"
        "find . -mindepth 1 -printf '%P %s\\n' | sort |\n"
        "  { echo [; while read -r f size; do entry $f $size; done; echo '{}]'; } > $api/tree/$commit/.list";
    run_ok(test, "folder=%s revision=%s commit=%s\n%s", folder, revision, commit, script);
}
