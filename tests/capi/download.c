// Cancels a download from a server of our own that never answers.

#define _POSIX_C_SOURCE 200809L

#include "expect.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <sys/socket.h>
#include <time.h>

static int server;

static void *cancel_once_asked(void *cancel) {
    EXPECT(accept(server, NULL, NULL) >= 0);
    OK(gm_cancel_request(cancel));
    return NULL;
}

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    server = socket(AF_INET, SOCK_STREAM, 0);
    EXPECT(bind(server, (struct sockaddr *)&address, length) == 0 && listen(server, 1) == 0);
    EXPECT(getsockname(server, (struct sockaddr *)&address, &length) == 0);
    char endpoint[64];
    snprintf(endpoint, sizeof endpoint, "http://127.0.0.1:%d", ntohs(address.sin_port));
    setenv("HF_ENDPOINT", endpoint, 1);
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "30", 1);

    gm_cancel *cancel;
    gm_tts *tts;
    pthread_t thread;
    OK(gm_cancel_new(&cancel));
    EXPECT(pthread_create(&thread, NULL, cancel_once_asked, cancel) == 0);
    gm_load_options options = {.size = sizeof options, .cancel = cancel};
    time_t started = time(NULL);
    EXPECT(gm_tts_load(gm_default_voice(), &options, &tts) == GM_ERROR_CANCELLED);
    EXPECT(time(NULL) - started < 30); // it did not just give up on the server
    EXPECT(pthread_join(thread, NULL) == 0);
    return EXIT_SUCCESS;
}
