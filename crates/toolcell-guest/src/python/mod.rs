//! Python's objects in Rust. pyo3 cannot serve here: one build of it does not load in both ordinary
//! and free-threaded Pythons, and the host learns which it has only at run time.
//!
//! Everything here needs the interpreter lock. All of this library runs with it, except within
//! [`detached`], whose work must touch no object.

mod convert;
pub mod ffi;
pub mod heap;

use std::ffi::{CStr, CString};
use std::io;
use std::ptr::{NonNull, null, null_mut};

pub use convert::{FromPython, ToPython};
use ffi::*;

/// Python has an exception pending.
#[derive(Debug)]
pub struct Raised;

pub type Result<T> = std::result::Result<T, Raised>;

impl Raised {
    pub fn value_error(message: &str) -> Self {
        // SAFETY: the class is set before any library is loaded.
        Self::new(unsafe { PyExc_ValueError }, message)
    }

    fn new(class: Pointer, arguments: impl ToPython) -> Self {
        if let Ok(arguments) = arguments.to_python() {
            // SAFETY: both are live objects.
            unsafe { PyErr_SetObject(class, arguments.pointer()) };
        }
        Self
    }

    /// Prints the exception on the standard error, and clears it.
    pub fn print(self) {
        // SAFETY: it takes a null for the object in which the exception came about.
        unsafe { PyErr_WriteUnraisable(null_mut()) };
    }
}

impl From<io::Error> for Raised {
    fn from(error: io::Error) -> Self {
        // SAFETY: the class is set before any library is loaded.
        Self::new(unsafe { PyExc_OSError }, (error.raw_os_error(), error.to_string()))
    }
}

/// A reference to an object.
#[repr(transparent)]
pub struct Object(NonNull<std::ffi::c_void>);

impl Object {
    /// # Safety
    ///
    /// It must be a new reference, or a null with an exception pending.
    unsafe fn own(pointer: Pointer) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or(Raised)
    }

    /// # Safety
    ///
    /// It must be a live object, or a null with an exception pending.
    unsafe fn share(pointer: Pointer) -> Result<Self> {
        // SAFETY: this makes a new reference, and passes over a null.
        unsafe {
            Py_IncRef(pointer);
            Self::own(pointer)
        }
    }

    fn pointer(&self) -> Pointer {
        self.0.as_ptr()
    }

    fn into_pointer(self) -> Pointer {
        std::mem::ManuallyDrop::new(self).pointer()
    }

    pub fn attribute(&self, name: &CStr) -> Result<Self> {
        // SAFETY: it returns a new reference.
        unsafe { Self::own(PyObject_GetAttrString(self.pointer(), name.as_ptr())) }
    }

    /// An attribute's value, as a type that borrows nothing.
    pub fn get<T: for<'a> FromPython<'a>>(&self, name: &CStr) -> Result<T> {
        self.attribute(name)?.extract()
    }

    pub fn extract<'a, T: FromPython<'a>>(&'a self) -> Result<T> {
        T::from_python(convert::Borrowed::of(self))
    }

    /// Calls a method. `arguments` is a tuple.
    pub fn call(&self, method: &CStr, arguments: impl ToPython) -> Result<Self> {
        let (method, arguments) = (self.attribute(method)?, arguments.to_python()?);
        // SAFETY: it checks that the arguments are a tuple, and returns a new reference.
        unsafe { Self::own(PyObject_CallObject(method.pointer(), arguments.pointer())) }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: this value owns one reference.
        unsafe { Py_DecRef(self.pointer()) };
    }
}

pub fn import(name: &CStr) -> Result<Object> {
    // SAFETY: it returns a new reference.
    unsafe { Object::own(PyImport_ImportModule(name.as_ptr())) }
}

/// Makes a module of Python source, and puts it in `sys.modules`.
pub fn add_source_module(name: &CStr, file: &CStr, source: &str) -> Result<Object> {
    let source = CString::new(source).expect("the guest's source has no NUL");
    // SAFETY: each returns a new reference.
    unsafe {
        let code = Object::own(Py_CompileString(source.as_ptr(), file.as_ptr(), FILE_INPUT))?;
        Object::own(PyImport_ExecCodeModule(name.as_ptr(), code.pointer()))
    }
}

/// Makes a module of functions from [`function!`], and puts it in `sys.modules`.
pub fn add_native_module(name: &CStr, functions: &[(&'static CStr, Function)]) -> Result<()> {
    let define =
        |name, function| PyMethodDef { name, function, flags: METH_VARARGS, documentation: null() };
    let table = functions.iter().map(|(name, function)| define(name.as_ptr(), Some(*function)));
    let table = Vec::from_iter(table.chain([define(null(), None)])).leak();
    // SAFETY: the table ends with a null name, and lasts as long as the functions do.
    unsafe {
        let module = Object::share(PyImport_AddModule(name.as_ptr()))?;
        if PyModule_AddFunctions(module.pointer(), table.as_ptr()) < 0 {
            Err(Raised)
        } else {
            Ok(())
        }
    }
}

/// Wraps a closure with typed parameters, which returns a [`Result`], as a [`Function`].
macro_rules! function {
    (|$($name:ident: $type:ty),*| $body:expr) => {{
        unsafe extern "C" fn wrapper(_: $crate::python::ffi::Pointer, arguments: $crate::python::ffi::Pointer) -> $crate::python::ffi::Pointer {
            // SAFETY: Python passes the arguments as a live tuple.
            unsafe {
                $crate::python::call_with(arguments, |arguments| {
                    let ($($name,)*): ($($type,)*) = arguments.extract()?;
                    let returned: $crate::python::Result<_> = $body;
                    $crate::python::ToPython::to_python(&returned?)
                })
            }
        }
        wrapper as $crate::python::ffi::Function
    }};
    (|| $body:expr) => { function!(| | $body) };
}
pub(crate) use function;

/// # Safety
///
/// `arguments` must be a live object.
pub unsafe fn call_with(arguments: Pointer, body: fn(&Object) -> Result<Object>) -> Pointer {
    // SAFETY: the caller says so.
    let arguments = unsafe { Object::share(arguments) };
    arguments.and_then(|arguments| body(&arguments)).map_or(null_mut(), Object::into_pointer)
}

/// Lets Python's other threads run during work that may block.
pub fn detached<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    // SAFETY: the state is put back on the same thread. `Send` keeps objects out of the work.
    let state = unsafe { PyEval_SaveThread() };
    let done = work();
    // SAFETY: as above.
    unsafe { PyEval_RestoreThread(state) };
    done
}

/// Runs the Python handlers of signals that have come.
pub fn handle_signals() -> Result<()> {
    // SAFETY: it takes no arguments.
    if unsafe { PyErr_CheckSignals() } < 0 { Err(Raised) } else { Ok(()) }
}

/// Surrounds `fork`, which returns whether this is the child, with the hooks of `os.fork`.
pub fn with_fork_hooks(fork: impl FnOnce() -> io::Result<bool>) -> io::Result<bool> {
    // SAFETY: this is the order in which `os.fork` calls them.
    unsafe {
        PyOS_BeforeFork();
        let is_child = fork();
        if matches!(is_child, Ok(true)) {
            PyOS_AfterFork_Child()
        } else {
            PyOS_AfterFork_Parent()
        }
        is_child
    }
}
