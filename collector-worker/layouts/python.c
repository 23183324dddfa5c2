/* Prints the entry of runtimes/python/builds.rs for the CPython whose headers it is compiled with. */

#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <stdio.h>

#include <internal/pycore_pystate.h>
#if PY_MINOR_VERSION >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif

#define VALUE(name, value) printf("(" #name ", Fixed(%d)),\n", (int)(value))
#define FIXED(name, type, field) VALUE(name, offsetof(type, field))
#define PUBLISHED(name, field) printf("(" #name ", Published(%d)),\n", (int)offsetof(_Py_DebugOffsets, field))

static void print_string_kind(void)
{
    PyASCIIObject string = {.state.kind = 1};
    unsigned state;
    memcpy(&state, &string.state, sizeof state);
    VALUE(StringKindBit, __builtin_ctz(state));
    VALUE(StringHeaderBeyondAscii, sizeof(PyCompactUnicodeObject) - sizeof(PyASCIIObject));
}

#if PY_MINOR_VERSION >= 13
static void print_fields(void)
{
    PUBLISHED(ObjectType, pyobject.ob_type);
    PUBLISHED(ObjectLength, bytes_object.ob_size);
    PUBLISHED(TypeName, type_object.tp_name);
    PUBLISHED(BytesContents, bytes_object.ob_sval);
    PUBLISHED(StringLength, unicode_object.length);
    PUBLISHED(StringState, unicode_object.state);
    PUBLISHED(StringHeader, unicode_object.asciiobject_size);
    PUBLISHED(CodeName, code_object.qualname);
    PUBLISHED(CodeFile, code_object.filename);
    PUBLISHED(CodeFirstLine, code_object.firstlineno);
    PUBLISHED(CodeLines, code_object.linetable);
    PUBLISHED(CodeInstructions, code_object.co_code_adaptive);
    PUBLISHED(FrameCode, interpreter_frame.executable);
    PUBLISHED(FramePrevious, interpreter_frame.previous);
    PUBLISHED(FrameInstruction, interpreter_frame.instr_ptr);
    PUBLISHED(FrameOwner, interpreter_frame.owner);
    PUBLISHED(RuntimeInterpreters, runtime_state.interpreters_head);
    PUBLISHED(InterpreterNext, interpreter_state.next);
    PUBLISHED(InterpreterThreads, interpreter_state.threads_head);
    PUBLISHED(ThreadNext, thread_state.next);
    PUBLISHED(ThreadNativeId, thread_state.native_thread_id);
    PUBLISHED(ThreadFrame, thread_state.current_frame);
#if PY_MINOR_VERSION == 13
    VALUE(OwnerOfEntry, FRAME_OWNED_BY_CSTACK);
#else
    VALUE(OwnerOfEntry, FRAME_OWNED_BY_INTERPRETER);
#ifdef Py_GIL_DISABLED
    PUBLISHED(CodeCopies, code_object.co_tlbc);
    PUBLISHED(FrameCopy, interpreter_frame.tlbc_index);
    FIXED(CopiesEntries, _PyCodeArray, entries);
#endif
#endif
}
#else
static void print_fields(void)
{
    FIXED(ObjectType, PyObject, ob_type);
    FIXED(ObjectLength, PyVarObject, ob_size);
    FIXED(TypeName, PyTypeObject, tp_name);
    FIXED(BytesContents, PyBytesObject, ob_sval);
    FIXED(StringLength, PyASCIIObject, length);
    FIXED(StringState, PyASCIIObject, state);
    VALUE(StringHeader, sizeof(PyASCIIObject));
    FIXED(CodeFile, PyCodeObject, co_filename);
    FIXED(CodeFirstLine, PyCodeObject, co_firstlineno);
#if PY_MINOR_VERSION < 10
    FIXED(CodeLines, PyCodeObject, co_lnotab);
    FIXED(FrameState, PyFrameObject, f_executing);
    VALUE(StateOfRunning, 1);
#else
    FIXED(CodeLines, PyCodeObject, co_linetable);
#endif
#if PY_MINOR_VERSION == 10
    FIXED(FrameState, PyFrameObject, f_state);
    VALUE(StateOfRunning, FRAME_EXECUTING);
#endif
#if PY_MINOR_VERSION < 11
    FIXED(CodeName, PyCodeObject, co_name);
    FIXED(CodeInstructions, PyCodeObject, co_code);
    FIXED(FrameCode, PyFrameObject, f_code);
    FIXED(FramePrevious, PyFrameObject, f_back);
    FIXED(FrameInstruction, PyFrameObject, f_lasti);
#else
    FIXED(CodeName, PyCodeObject, co_qualname);
    FIXED(CodeInstructions, PyCodeObject, co_code_adaptive);
    FIXED(FrameCode, _PyInterpreterFrame, f_code);
    FIXED(FramePrevious, _PyInterpreterFrame, previous);
    FIXED(FrameInstruction, _PyInterpreterFrame, prev_instr);
    FIXED(RuntimeInterpreters, _PyRuntimeState, interpreters.head);
    FIXED(InterpreterNext, PyInterpreterState, next);
    FIXED(InterpreterThreads, PyInterpreterState, threads.head);
    FIXED(ThreadNext, PyThreadState, next);
    FIXED(ThreadNativeId, PyThreadState, native_thread_id);
    FIXED(ThreadFrame, PyThreadState, cframe);
    FIXED(CFrameFrame, _PyCFrame, current_frame);
#endif
#if PY_MINOR_VERSION == 11
    FIXED(CFramePrevious, _PyCFrame, previous);
    FIXED(FrameIsEntry, _PyInterpreterFrame, is_entry);
#elif PY_MINOR_VERSION == 12
    FIXED(FrameOwner, _PyInterpreterFrame, owner);
    VALUE(OwnerOfEntry, FRAME_OWNED_BY_CSTACK);
#endif
}
#endif

int main(void)
{
    printf("Build { minor: %d, ", PY_MINOR_VERSION);
#ifdef Py_GIL_DISABLED
    printf("is_free_threaded: true, fields: &[\n");
    FIXED(ObjectCount, PyObject, ob_ref_local);
    FIXED(ObjectSharedCount, PyObject, ob_ref_shared);
#else
    printf("is_free_threaded: false, fields: &[\n");
    FIXED(ObjectCount, PyObject, ob_refcnt);
#endif
    print_fields();
    print_string_kind();
    printf("] },\n");
    return 0;
}
