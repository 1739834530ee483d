//! Converts values to and from Python. A Rust tuple or list is a Python tuple, and a path is bytes.

use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null;

use super::ffi::*;
use super::{Object, Raised, Result};

pub trait ToPython {
    fn to_python(&self) -> Result<Object>;
}

pub trait FromPython<'a>: Sized {
    fn from_python(object: Borrowed<'a>) -> Result<Self>;
}

/// An object that something else keeps alive for `'a`.
#[derive(Clone, Copy)]
pub struct Borrowed<'a>(Pointer, PhantomData<&'a Object>);

impl<'a> Borrowed<'a> {
    pub(super) fn of(object: &'a Object) -> Self {
        Self(object.pointer(), PhantomData)
    }

    fn item<T: FromPython<'a>>(self, place: isize) -> Result<T> {
        // SAFETY: it checks the type and the place. A tuple keeps its items for as long as it lives.
        let item = unsafe { PyTuple_GetItem(self.0, place) };
        if item.is_null() { Err(Raised) } else { T::from_python(Self(item, PhantomData)) }
    }
}

fn none() -> Pointer {
    (&raw const _Py_NoneStruct).cast_mut()
}

fn tuple(items: impl ExactSizeIterator<Item = Result<Object>>) -> Result<Object> {
    // All are made first: making one can run a collection, which must not find a tuple with holes.
    let items = items.collect::<Result<Vec<_>>>()?;
    // SAFETY: each place of the new tuple is set once, which takes over the item's reference.
    unsafe {
        let tuple = Object::own(PyTuple_New(items.len() as isize))?;
        for (place, item) in (0..).zip(items) {
            PyTuple_SetItem(tuple.pointer(), place, item.into_pointer());
        }
        Ok(tuple)
    }
}

impl ToPython for Object {
    fn to_python(&self) -> Result<Object> {
        // SAFETY: it is live.
        unsafe { Object::share(self.pointer()) }
    }
}

impl FromPython<'_> for Object {
    fn from_python(object: Borrowed) -> Result<Self> {
        // SAFETY: it is live.
        unsafe { Object::share(object.0) }
    }
}

impl<T: ToPython + ?Sized> ToPython for &T {
    fn to_python(&self) -> Result<Object> {
        T::to_python(self)
    }
}

impl<T: ToPython> ToPython for Option<T> {
    fn to_python(&self) -> Result<Object> {
        // SAFETY: `None` is always live.
        self.as_ref().map_or_else(|| unsafe { Object::share(none()) }, T::to_python)
    }
}

impl<'a, T: FromPython<'a>> FromPython<'a> for Option<T> {
    fn from_python(object: Borrowed<'a>) -> Result<Self> {
        (object.0 != none()).then(|| T::from_python(object)).transpose()
    }
}

impl ToPython for bool {
    fn to_python(&self) -> Result<Object> {
        // SAFETY: it returns a new reference.
        unsafe { Object::own(PyBool_FromLong((*self).into())) }
    }
}

impl FromPython<'_> for bool {
    fn from_python(object: Borrowed) -> Result<Self> {
        // SAFETY: it takes any object.
        let truth = unsafe { PyObject_IsTrue(object.0) };
        if truth < 0 { Err(Raised) } else { Ok(truth == 1) }
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl ToPython for $type {
            fn to_python(&self) -> Result<Object> {
                // SAFETY: it returns a new reference.
                unsafe { Object::own(PyLong_FromLongLong(*self as i64)) }
            }
        }

        impl FromPython<'_> for $type {
            fn from_python(object: Borrowed) -> Result<Self> {
                // SAFETY: it takes any object, and gives -1 with an exception for a wrong one.
                match unsafe { (PyLong_AsLongLong(object.0), PyErr_Occurred().is_null()) } {
                    (-1, false) => Err(Raised),
                    (number, _) => number.try_into().map_err(|_| Raised::value_error("out of range")),
                }
            }
        }
    )*};
}
integers!(i32, u32, u64, usize);

impl ToPython for str {
    fn to_python(&self) -> Result<Object> {
        // SAFETY: it copies the text, and returns a new reference.
        unsafe {
            Object::own(PyUnicode_FromStringAndSize(self.as_ptr().cast(), self.len() as isize))
        }
    }
}

impl ToPython for String {
    fn to_python(&self) -> Result<Object> {
        self.as_str().to_python()
    }
}

impl<'a> FromPython<'a> for &'a str {
    fn from_python(object: Borrowed<'a>) -> Result<Self> {
        let mut size = 0;
        // SAFETY: it checks the type. The object keeps its UTF-8 for as long as it lives.
        unsafe {
            let text = PyUnicode_AsUTF8AndSize(object.0, &mut size);
            if text.is_null() {
                return Err(Raised);
            }
            Ok(str::from_utf8_unchecked(std::slice::from_raw_parts(text.cast(), size as usize)))
        }
    }
}

impl FromPython<'_> for String {
    fn from_python(object: Borrowed) -> Result<Self> {
        <&str>::from_python(object).map(Self::from)
    }
}

impl ToPython for [u8] {
    fn to_python(&self) -> Result<Object> {
        // SAFETY: it copies the bytes, and returns a new reference.
        unsafe { Object::own(PyBytes_FromStringAndSize(self.as_ptr().cast(), self.len() as isize)) }
    }
}

impl<'a> FromPython<'a> for &'a [u8] {
    fn from_python(object: Borrowed<'a>) -> Result<Self> {
        let (mut bytes, mut size) = (null(), 0);
        // SAFETY: it checks the type. The object keeps its bytes for as long as it lives.
        unsafe {
            if PyBytes_AsStringAndSize(object.0, &mut bytes, &mut size) < 0 {
                return Err(Raised);
            }
            Ok(std::slice::from_raw_parts(bytes.cast(), size as usize))
        }
    }
}

impl ToPython for OsString {
    fn to_python(&self) -> Result<Object> {
        self.as_bytes().to_python()
    }
}

impl FromPython<'_> for OsString {
    fn from_python(object: Borrowed) -> Result<Self> {
        <&[u8]>::from_python(object).map(|bytes| OsStr::from_bytes(bytes).into())
    }
}

impl<T: ToPython> ToPython for Vec<T> {
    fn to_python(&self) -> Result<Object> {
        tuple(self.iter().map(T::to_python))
    }
}

impl<'a, T: FromPython<'a>> FromPython<'a> for Vec<T> {
    fn from_python(object: Borrowed<'a>) -> Result<Self> {
        // SAFETY: it checks the type.
        match unsafe { PyTuple_Size(object.0) } {
            ..0 => Err(Raised),
            size => (0..size).map(|place| object.item(place)).collect(),
        }
    }
}

macro_rules! tuples {
    ($(($($place:tt $type:ident)*))*) => {$(
        impl<$($type: ToPython),*> ToPython for ($($type,)*) {
            fn to_python(&self) -> Result<Object> {
                tuple([$(Ok(self.$place.to_python()?)),*].into_iter())
            }
        }

        impl<'a, $($type: FromPython<'a>),*> FromPython<'a> for ($($type,)*) {
            fn from_python(_object: Borrowed<'a>) -> Result<Self> {
                Ok(($(_object.item::<$type>($place)?,)*))
            }
        }
    )*};
}
tuples!(() (0 A) (0 A 1 B) (0 A 1 B 2 C) (0 A 1 B 2 C 3 D) (0 A 1 B 2 C 3 D 4 E));
