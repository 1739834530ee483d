//! The part of CPython's stable ABI that is used. None of it depends on how an object is laid out,
//! so one library serves every version from 3.10, and free-threaded builds too.

use std::ffi::{c_char, c_int, c_void};

pub type Pointer = *mut c_void;
pub type Function = unsafe extern "C" fn(module: Pointer, arguments: Pointer) -> Pointer;

pub const METH_VARARGS: c_int = 1;
pub const FILE_INPUT: c_int = 257;

#[repr(C)]
pub struct PyMethodDef {
    pub name: *const c_char,
    pub function: Option<Function>,
    pub flags: c_int,
    pub documentation: *const c_char,
}

/// It is outside the stable ABI, and has been the same since Python 3.4.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PyObjectArenaAllocator {
    pub context: *mut c_void,
    pub allocate: extern "C" fn(*mut c_void, usize) -> *mut c_void,
    pub free: *const c_void,
}

unsafe extern "C" {
    pub fn PyObject_GetArenaAllocator(allocator: *mut PyObjectArenaAllocator);
    pub fn PyObject_SetArenaAllocator(allocator: *const PyObjectArenaAllocator);
    pub static _Py_NoneStruct: c_void;
    pub static PyExc_OSError: Pointer;
    pub static PyExc_ValueError: Pointer;

    pub fn Py_IncRef(object: Pointer);
    pub fn Py_DecRef(object: Pointer);
    pub fn PyObject_GetAttrString(object: Pointer, name: *const c_char) -> Pointer;
    pub fn PyObject_CallObject(callable: Pointer, arguments: Pointer) -> Pointer;
    pub fn PyObject_Malloc(size: usize) -> Pointer;
    pub fn PyObject_IsTrue(object: Pointer) -> c_int;

    pub fn PyBool_FromLong(value: std::ffi::c_long) -> Pointer;
    pub fn PyLong_FromLongLong(value: i64) -> Pointer;
    pub fn PyLong_AsLongLong(object: Pointer) -> i64;
    pub fn PyUnicode_FromStringAndSize(text: *const c_char, size: isize) -> Pointer;
    pub fn PyUnicode_AsUTF8AndSize(object: Pointer, size: *mut isize) -> *const c_char;
    pub fn PyBytes_FromStringAndSize(bytes: *const c_char, size: isize) -> Pointer;
    pub fn PyBytes_AsStringAndSize(
        object: Pointer,
        bytes: *mut *const c_char,
        size: *mut isize,
    ) -> c_int;
    pub fn PyTuple_New(size: isize) -> Pointer;
    pub fn PyTuple_Size(tuple: Pointer) -> isize;
    pub fn PyTuple_GetItem(tuple: Pointer, place: isize) -> Pointer;
    pub fn PyTuple_SetItem(tuple: Pointer, place: isize, item: Pointer) -> c_int;

    pub fn PyErr_Occurred() -> Pointer;
    pub fn PyErr_SetObject(class: Pointer, value: Pointer);
    pub fn PyErr_CheckSignals() -> c_int;
    pub fn PyErr_WriteUnraisable(within: Pointer);

    pub fn Py_CompileString(source: *const c_char, file: *const c_char, start: c_int) -> Pointer;
    pub fn PyImport_AddModule(name: *const c_char) -> Pointer;
    pub fn PyImport_ExecCodeModule(name: *const c_char, code: Pointer) -> Pointer;
    pub fn PyImport_ImportModule(name: *const c_char) -> Pointer;
    pub fn PyModule_AddFunctions(module: Pointer, functions: *const PyMethodDef) -> c_int;

    pub fn PyEval_SaveThread() -> Pointer;
    pub fn PyEval_RestoreThread(state: Pointer);
    pub fn PyOS_BeforeFork();
    pub fn PyOS_AfterFork_Parent();
    pub fn PyOS_AfterFork_Child();
}
