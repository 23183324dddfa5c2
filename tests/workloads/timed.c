/* timed COMMAND...: runs a command that SIGALRM ends after a second, unless it cancels the timer. */

#include "workload.h"

int main(int argc, char **argv)
{
    CHECK(argc > 1);
    alarm(1);
    CHECK(execvp(argv[1], argv + 1) == 0);
}
