/* The seed of the ELF fuzzer, which also passes for a Python interpreter. */

char _PyRuntime[64] = {1};
unsigned long Py_Version = 1;
const char signature[] = "Fatal Python error: ";

void elsewhere(volatile char *);

static inline void inlined(volatile char *bytes) { elsewhere(bytes + 1); }

/* Both aligning and sizing its frame at run time makes GCC describe it with expressions. */
__attribute__((noinline)) void hot(int size)
{
    _Alignas(64) volatile char fixed[64];
    volatile char sized[size];
    inlined(fixed);
    inlined(sized);
}

int _ZN5space8functionEi(int size) { return hot(size), 1; }

int _PyEval_EvalFrameDefault(int size) { return hot(size), hot(size), hot(size), hot(size), 2; }
