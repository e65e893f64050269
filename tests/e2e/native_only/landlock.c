/* Prints the kernel's version of Landlock, and how many more layers of rules this process can take. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#define CREATE_RULESET 444
#define RESTRICT_SELF 446
#define ASK_FOR_THE_VERSION 1
#define MAKE_BLOCK_DEVICE (1 << 11)

int main(void) {
    uint64_t handled = MAKE_BLOCK_DEVICE;
    long version = syscall(CREATE_RULESET, NULL, 0, ASK_FOR_THE_VERSION);
    long rules = syscall(CREATE_RULESET, &handled, sizeof handled, 0);
    int layers = 0;
    while (layers < 100 && syscall(RESTRICT_SELF, rules, 0) == 0) layers++;
    printf("[%ld, %d]\n", version, layers);
    return 0;
}
