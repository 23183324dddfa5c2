/* Prints the entry of runtimes/php/builds.rs for the PHP whose headers it is compiled with. */

#include <php.h>
#include <stddef.h>
#include <stdio.h>

#undef printf
#define VALUE(name, value) printf(#name ": %d,\n", (int)(value))
#define OFFSET(name, type, field) VALUE(name, offsetof(type, field))

int main(void)
{
    printf("Layout { version: (%d, %d),\n", PHP_MAJOR_VERSION, PHP_MINOR_VERSION);
    OFFSET(current_frame, zend_executor_globals, current_execute_data);
    OFFSET(frame_instruction, zend_execute_data, opline);
    OFFSET(frame_function, zend_execute_data, func);
    OFFSET(frame_flags, zend_execute_data, This.u1.type_info);
    OFFSET(frame_previous, zend_execute_data, prev_execute_data);
    VALUE(entry_flag, ZEND_CALL_TOP);
    VALUE(builtin_type, ZEND_INTERNAL_FUNCTION);
    OFFSET(name, zend_function, common.function_name);
    OFFSET(class, zend_function, common.scope);
    OFFSET(handler, zend_function, internal_function.handler);
    OFFSET(instructions, zend_function, op_array.opcodes);
    OFFSET(instruction_count, zend_function, op_array.last);
    OFFSET(file, zend_function, op_array.filename);
    OFFSET(first_line, zend_function, op_array.line_start);
    VALUE(instruction_bytes, sizeof(zend_op));
    OFFSET(instruction_line, zend_op, lineno);
    OFFSET(class_name, zend_class_entry, name);
    OFFSET(string_hash, zend_string, h);
    OFFSET(string_text, zend_string, val);
    printf("},\n");
    return 0;
}
