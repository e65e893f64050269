// The client of every path. It prints one time a line, in seconds.
//
//   download HOST PORT COUNT   from connecting to the last byte of an HTTP answer
//   connect HOST PORT COUNT    from connecting to its first byte
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static char buffer[1 << 20];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **args) {
    struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, *to;
    if (count != 5 || getaddrinfo(args[2], args[3], &hints, &to)) return 2;
    int download = !strcmp(args[1], "download");
    char request[512];
    int length = snprintf(request, sizeof request, "GET /%s HTTP/1.1\r\nHost: %s\r\n\r\n", args[1], args[2]);
    for (int n = atoi(args[4]); n > 0; n--) {
        double start = now();
        int fd = socket(AF_INET, SOCK_STREAM, 0), got;
        if (connect(fd, to->ai_addr, to->ai_addrlen) || write(fd, request, length) != length) return 1;
        if (read(fd, buffer, sizeof buffer) <= 0) return 1;
        double first = now();
        while ((got = read(fd, buffer, sizeof buffer)) > 0) continue;
        if (got < 0) return 1;
        printf("%.9f\n", (download ? now() : first) - start);
        close(fd);
    }
    return 0;
}
