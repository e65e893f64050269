/* System calls by which a step could reach beyond its own sandbox. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

/* Either call would hold the lock of the output pipe while it waits on an empty socket. */
static int lock_output(void) {
    int pair[2];
    off_t start = 0;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) != 0) return 2;
    alarm(20);
    if (splice(pair[0], NULL, 1, NULL, 1, 0) != -1 || errno != EINVAL) return 3;
    if (sendfile(1, pair[0], NULL, 1) != -1 || errno != EINVAL) return 4;
    if (sendfile(1, pair[0], &start, 1) != -1) return 5;
    return sendfile(1, open("/seven", O_RDONLY), &start, 1) != 1;
}

/* The kernel counts descriptors in flight by uid, and refuses a sender past its own limit. */
static int park_descriptors(void) {
    int descriptors[250] = {0}, pair[2], sent = 0;
    char control[CMSG_SPACE(sizeof descriptors)] __attribute__((aligned(8))) = {0};
    struct iovec byte = {.iov_base = "x", .iov_len = 1};
    struct msghdr message = {.msg_iov = &byte, .msg_iovlen = 1};
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof descriptors);
    do {
        if (sent % 50 == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, pair) != 0) return 2;
    } while (sendmsg(pair[0], &message, 0) == 1 && ++sent < 1000);
    if (errno != ETOOMANYREFS) return 3;
    puts("parked");
    fflush(stdout);
    return pause();
}

int main(int count, char **words) {
    return count > 1 && strcmp(words[1], "park") == 0 ? park_descriptors() : lock_output();
}
