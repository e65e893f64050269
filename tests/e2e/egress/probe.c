// What a shell cannot do on a network. It links musl, so `get` is also a client of that resolver.
//
//   get HOST PORT                      prints the answer to a GET
//   dns udp|tcp SERVER TYPE LABEL...   prints the response code and the count of answers;
//                                      in a label, "^" stands for a NUL
//   udp ADDRESS PORT                   prints why a datagram could not be sent, or "sent"
//   ask COUNT DOMAIN                   looks up COUNT different names below DOMAIN
//   hold COUNT HOST PORT COMMAND       runs COMMAND with COUNT connections open
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static struct addrinfo *find(const char *host, const char *port, int type) {
    struct addrinfo hints = {.ai_socktype = type}, *found;
    return getaddrinfo(host, port, &hints, &found) ? NULL : found;
}

static int dial(struct addrinfo *to) {
    int fd = to ? socket(to->ai_family, to->ai_socktype, 0) : -1;
    return fd < 0 || connect(fd, to->ai_addr, to->ai_addrlen) ? -1 : fd;
}

static int get(char **args) {
    char text[4096];
    int fd = dial(find(args[0], args[1], SOCK_STREAM)), count;
    dprintf(fd, "GET / HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n", args[0]);
    while ((count = read(fd, text, sizeof text)) > 0) fwrite(text, 1, count, stdout);
    return count < 0;
}

static int dns(char **args) {
    int tcp = !strcmp(args[0], "tcp"), skip = tcp ? 0 : 2, end = 14;
    unsigned char message[600] = {[3] = 7, [4] = 1, [7] = 1};
    for (char **label = args + 3; *label; label++) {
        message[end++] = strlen(*label);
        for (char *c = *label; *c; c++) message[end++] = *c == '^' ? 0 : *c;
    }
    message[end + 2] = atoi(args[2]);
    message[end + 4] = 1;
    end += 5;
    message[1] = end - 2;
    int fd = dial(find(args[1], "53", tcp ? SOCK_STREAM : SOCK_DGRAM));
    if (write(fd, message + skip, end - skip) < 0) return 1;
    if (recv(fd, message + skip, 14 - skip, MSG_WAITALL) < 14 - skip) return 1;
    printf("%d/%d\n", message[5] & 15, message[9]);
    return 0;
}

static int udp(char **args) {
    int fd = dial(find(args[0], args[1], SOCK_DGRAM));
    puts(fd < 0 || write(fd, "x", 1) < 0 ? strerror(errno) : "sent");
    return 0;
}

static int ask(char **args) {
    char name[256];
    struct addrinfo hints = {.ai_family = AF_INET}, *found;
    for (int n = atoi(args[0]); n > 0; n--) {
        snprintf(name, sizeof name, "n%d.%s", n, args[1]);
        // musl would try a server failure again and again, so stop at the first.
        if (getaddrinfo(name, NULL, &hints, &found) == EAI_AGAIN) break;
    }
    return 0;
}

static int hold(char **args) {
    struct addrinfo *to = find(args[1], args[2], SOCK_STREAM);
    char greeting;
    int open = 0;
    for (int n = atoi(args[0]); n > 0; n--) open += read(dial(to), &greeting, 1) == 1;
    dprintf(1, "%d\n", open);
    return system(args[3]) != 0;
}

int main(int count, char **args) {
    const char *names[] = {"get", "dns", "udp", "ask", "hold"};
    int (*actions[])(char **) = {get, dns, udp, ask, hold};
    for (int n = 0; n < 5 && count > 3; n++)
        if (!strcmp(args[1], names[n])) return actions[n](args + 2);
    return 2;
}
