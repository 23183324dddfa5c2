/* The native method of Nested.java, which calls back into Java. */

#include <jni.h>

__attribute__((noinline)) static void call_back(JNIEnv *env, jclass nested)
{
    jmethodID method = (*env)->GetStaticMethodID(env, nested, "calledBack", "()V");
    (*env)->CallStaticVoidMethod(env, nested, method);
    (*env)->ExceptionCheck(env);
}

JNIEXPORT void JNICALL Java_Nested_throughC(JNIEnv *env, jclass nested)
{
    call_back(env, nested);
    (*env)->ExceptionClear(env);
}
