// A server on port 7000 that takes one connection at a time, and has room for few others to wait.
#include <netinet/in.h>
#include <unistd.h>

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(7000)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 1)) {
        return 1;
    }
    for (;;) {
        int client = accept(listener, NULL, NULL);
        usleep(300000);
        send(client, "served\n", 7, MSG_NOSIGNAL);
        close(client);
    }
}
