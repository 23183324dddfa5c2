/* Stands in for safeprof-worker, and always claims progress. It is built with one of these:
     SPINS   It never stops to wait.
     DEAF    It reads no order.
     HOARDS  It says that it has closed its rings, and keeps them mapped. */

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "workload.h"

enum manner { SPINS, DEAF, HOARDS };

/* The first byte of a message. */
enum { CONFINED = 0, HEARTBEAT = 1, RINGS_CLOSED = 3, CLOSE_RINGS = 8 };

/* A ring can be mapped only at the size that it has. */
static void map_if_a_ring(int descriptor)
{
    for (size_t page = getpagesize(), size = page; size <= 2 << 20; size *= 2)
        if (mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) != MAP_FAILED)
            return;
}

/* Gives the length of the order, as `recv` does. */
static ssize_t take_order(void)
{
    char order[256] = {0}, control[CMSG_SPACE(2 * sizeof(int))];
    struct iovec buffer = {order, sizeof order};
    struct msghdr message = {.msg_iov = &buffer, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t length = recvmsg(0, &message, MANNER == SPINS ? MSG_DONTWAIT : 0);
    if (MANNER == HOARDS && length > 0 && message.msg_controllen > 0) {
        int descriptor;
        memcpy(&descriptor, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof descriptor);
        map_if_a_ring(descriptor);
    }
    const char closed = RINGS_CLOSED;
    if (order[0] == CLOSE_RINGS)
        CHECK(write(0, &closed, 1) > 0);
    return length;
}

int main(void)
{
    alarm(LIFETIME_S);
    const char confined[] = {CONFINED, 1};
    char heartbeat[] = {HEARTBEAT, 0, 0, 0};
    CHECK(write(0, confined, sizeof confined) > 0);
    for (ssize_t length; (length = MANNER == DEAF ? 1 + usleep(50000) : take_order()) != 0;) {
        heartbeat[1] = (heartbeat[1] + (length > 0)) % 128;
        if (length > 0)
            CHECK(write(0, heartbeat, sizeof heartbeat) > 0);
    }
    return 0;
}
