/* resident SECONDS: a service that lives this long, and is busy for a thousandth of the time. Each
   value of NUMBER gives another program. */

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#ifndef NUMBER
#define NUMBER 0
#endif

static int compare(const void *left, const void *right)
{
    return (*(const int *)left ^ NUMBER) - (*(const int *)right ^ NUMBER);
}

int main(int argc, char **argv)
{
    static int numbers[1000];
    for (int seconds = argc == 2 ? atoi(argv[1]) : 0; seconds > 0; seconds--) {
        for (clock_t end = clock() + CLOCKS_PER_SEC / 1000; clock() < end;) {
            for (int at = 0; at < 1000; at++) numbers[at] = rand() % 1000000;
            qsort(numbers, 1000, sizeof *numbers, compare);
        }
        sleep(1);
    }
    return 0;
}
