// Makes calls that Sandstep's seccomp profile allows, and that a hardened systemd unit refuses.
#include <stdio.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/ptrace.h>
#include <sys/timex.h>

static const char *first_refused(void) {
    int all = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *page = mmap(NULL, 4096, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned char resident;
    struct timex clock = {0};

    if (page == MAP_FAILED) return "mmap";
    if (mincore(page, 4096, &resident) < 0) return "mincore";
    if (personality(ADDR_NO_RANDOMIZE) < 0) return "personality";
    if (adjtimex(&clock) < 0) return "adjtimex";
    if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) < 0) return "ptrace";
    return NULL;
}

int main(void) {
    const char *refused = first_refused();
    if (refused) printf("refused: %s\n", refused);
    else puts("all allowed");
    return 0;
}
