/* Sends a line through a new pseudo-terminal, and prints the terminal's name and what arrived. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void) {
    char line[16] = {0};
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    if (master < 0 || grantpt(master) != 0 || unlockpt(master) != 0) return 2;
    int terminal = open(ptsname(master), O_RDWR | O_NOCTTY);
    if (terminal < 0 || !isatty(terminal)) return 3;
    if (write(master, "typed\n", 6) != 6 || read(terminal, line, sizeof line - 1) < 0) return 4;
    printf("%s %s", ptsname(master), line);
    return 0;
}
