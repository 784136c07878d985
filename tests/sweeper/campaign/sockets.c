/* Preloaded into a command and all that it starts. Logs each address that they listen on, connect to or look up, and
 * refuses to reach any that is not loopback. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static char path[4096];

/* Read at once, because Ray overwrites a worker's environment with its title. */
__attribute__((constructor)) static void start(void) { snprintf(path, sizeof path, "%s", getenv("SOCKET_LOG")); }

static int allowed(const char *call, const char *host) {
    int log = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    dprintf(log, "%s %s\n", call, host);
    close(log);
    return !strncmp(host, "127.", 4) || !strncmp(host, "::ffff:127.", 11) || !strcmp(host, "::1") ||
           !strcmp(host, "localhost");
}

static int allowed_address(const char *call, const struct sockaddr *address) {
    char host[INET6_ADDRSTRLEN];
    if (address && address->sa_family == AF_INET)
        return allowed(call, inet_ntop(AF_INET, &((struct sockaddr_in *)address)->sin_addr, host, sizeof host));
    if (address && address->sa_family == AF_INET6)
        return allowed(call, inet_ntop(AF_INET6, &((struct sockaddr_in6 *)address)->sin6_addr, host, sizeof host));
    return 1;
}

int connect(int fd, const struct sockaddr *address, socklen_t size) {
    return allowed_address("connect", address) ? REAL(connect)(fd, address, size) : (errno = EACCES, -1);
}

ssize_t sendto(int fd, const void *data, size_t length, int flags, const struct sockaddr *address, socklen_t size) {
    return allowed_address("sendto", address) ? REAL(sendto)(fd, data, length, flags, address, size)
                                              : (errno = EACCES, -1);
}

int listen(int fd, int backlog) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    getsockname(fd, (struct sockaddr *)&address, &size);
    return allowed_address("listen", (struct sockaddr *)&address) ? REAL(listen)(fd, backlog) : (errno = EACCES, -1);
}

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    return !host || allowed("lookup", host) ? REAL(getaddrinfo)(host, service, hints, found) : EAI_NONAME;
}
