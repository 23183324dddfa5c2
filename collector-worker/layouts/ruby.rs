//! Prints the entry of runtimes/ruby/builds.rs for a release of Ruby, on one line.

macro_rules! print_layout {
    ($release:ident, $major:literal, $minor:literal) => {{
        use std::mem::offset_of;

        use rbspy_ruby_structs::$release::*;
        type Context = rb_execution_context_struct;
        type Frame = rb_control_frame_struct;
        type Body = rb_iseq_constant_body;
        let fields = [
            ("frames", offset_of!(Context, vm_stack)),
            ("frames_words", offset_of!(Context, vm_stack_size)),
            ("current_frame", offset_of!(Context, cfp)),
            ("stack_start", offset_of!(Context, machine.stack_start)),
            ("stack_bytes", offset_of!(Context, machine.stack_maxsize)),
            ("frame_bytes", size_of::<Frame>()),
            ("frame_instruction", offset_of!(Frame, pc)),
            ("frame_sequence", offset_of!(Frame, iseq)),
            ("frame_environment", offset_of!(Frame, ep)),
            ("body", offset_of!(rb_iseq_struct, body)),
            ("instruction_words", offset_of!(Body, iseq_size)),
            ("instructions", offset_of!(Body, iseq_encoded)),
            ("path", offset_of!(Body, location.pathobj)),
            ("label", offset_of!(Body, location.label)),
            ("first_line", offset_of!(Body, location.code_location.beg_pos.lineno)),
            ("lines", offset_of!(Body, insns_info.body)),
            ("line_count", offset_of!(Body, insns_info.size)),
            ("line_index", offset_of!(Body, insns_info.succ_index_table)),
            ("line_bytes", size_of::<iseq_insn_info_entry>()),
            ("definition", offset_of!(rb_method_entry_struct, def)),
            ("c_function", offset_of!(rb_method_definition_struct, body.cfunc.func)),
            ("string_pointer", offset_of!(RString, as_.heap.ptr)),
            ("string_text", offset_of!(RString, as_.embed.ary)),
            ("array_pointer", offset_of!(RArray, as_.heap.ptr)),
            ("array_elements", offset_of!(RArray, as_.ary)),
        ];
        let fields = fields.map(|(name, value)| format!("{name}: {value}")).join(", ");
        println!("Layout {{ version: ({}, {}), {fields} }},", $major, $minor);
    }};
}
