/* lines SECONDS: spends 75% of that CPU time on one line of a function, and 25% in code that is
 * inlined into another. */

#include "workload.h"

static inline __attribute__((always_inline)) void stir(double seconds)
{
    BURN(seconds); /* The inlined line. */
}

DISTINCT void work(double seconds)
{
    BURN(0.75 * seconds); /* The hot line. */
    stir(0.25 * seconds); /* The calling line. */
}

/* A gap in the sampling then costs both lines alike. */
enum { ROUNDS = 10 };

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    for (int round = 0; round < ROUNDS; round++)
        work(atof(argv[1]) / ROUNDS);
    return 0;
}
