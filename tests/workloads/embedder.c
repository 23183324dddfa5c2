/* embedder SCRIPT...: a program that has Python built in, as an application server does. */

#include <Python.h>

int main(int argc, char **argv)
{
    return Py_BytesMain(argc, argv);
}
