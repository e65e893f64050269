/* Prints the version of Landlock that the kernel offers, or -1 if it offers none. */
#include <stdio.h>
#include <unistd.h>

#define LANDLOCK_CREATE_RULESET 444
#define ASK_FOR_THE_VERSION 1

int main(void) {
    printf("%ld\n", syscall(LANDLOCK_CREATE_RULESET, NULL, 0, ASK_FOR_THE_VERSION));
    return 0;
}
