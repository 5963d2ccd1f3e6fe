//! Lists, sets, maps and structs.

use std::any::type_name;
use std::ops::Range;

use serde::ser::{self, Serialize};

use super::outline::mix;
use super::writer::{Shape, WriteError, Writer, quote};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    List,
    Set,
    Map,
    /// One field of JSON text, which stands for the whole value.
    Json,
}

pub(super) struct Compound<'w> {
    writer: &'w mut Writer,
    layout: Layout,
    in_variant: bool,
    /// Where the first member starts.
    start: usize,
    /// The members of a set or a map, which `close` sorts.
    members: Vec<Range<usize>>,
    shape: Shape,
    /// This struct's hash for `Outline::layouts`, or 0 if this is not a struct.
    struct_layout: u64,
}

impl<'w> Compound<'w> {
    pub(super) fn open(
        writer: &'w mut Writer,
        layout: Layout,
        variant: Option<&str>,
    ) -> Result<Self, WriteError> {
        if let Some(variant) = variant {
            writer.open_variant(variant)?;
        }
        match layout {
            Layout::List | Layout::Set => writer.open('[')?,
            Layout::Map => writer.open('{')?,
            Layout::Json => writer.expects_json = true,
        }
        let start = writer.out.len();
        Ok(Self {
            writer,
            layout,
            in_variant: variant.is_some(),
            start,
            members: Vec::new(),
            shape: Shape::Empty,
            struct_layout: 0,
        })
    }

    /// Records the name of the struct, or of the enum and its variant.
    pub(super) fn of_type(mut self, name: &'static str, variant: &'static str) -> Self {
        self.add_to_layout(name);
        self.add_to_layout(variant);
        if let Some(names) = self.writer.names() {
            names.types.insert(name);
        }
        self
    }

    fn add_to_layout<T: ?Sized>(&mut self, name: &T) {
        self.struct_layout = mix(self.struct_layout, std::ptr::from_ref(name).addr());
    }

    pub(super) fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), WriteError> {
        self.begin_member();
        self.value(value).map(drop)
    }

    pub(super) fn close(mut self) -> Shape {
        self.sort();
        if let Some(outline) = &mut self.writer.outline {
            outline.add_layout(self.struct_layout);
        }
        match self.layout {
            Layout::List | Layout::Set => self.writer.close(']'),
            Layout::Map => self.writer.close('}'),
            Layout::Json => {}
        }
        if self.in_variant {
            self.writer.close('}');
            return Shape::Filled;
        }
        self.shape
    }

    fn begin_member(&mut self) {
        if self.writer.out.len() > self.start {
            self.writer.out.push(',');
        }
        if self.layout != Layout::List {
            let at = self.writer.out.len();
            self.members.push(at..at);
        }
    }

    /// Writes a value, and extends the current member over it.
    fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<Shape, WriteError> {
        let shape = value.serialize(&mut *self.writer)?;
        self.writer.part(shape)?;
        if let Some(member) = self.members.last_mut() {
            member.end = self.writer.out.len();
        }
        self.shape = Shape::Filled;
        Ok(shape)
    }

    fn key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), WriteError> {
        self.element(key)?;
        self.writer.out.push(':');
        Ok(())
    }

    /// Writes a struct field's value. If the value is `None`, the whole field is removed again.
    fn field_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), WriteError> {
        // No field can be a bare `str`, so this is the tag of an enum's variant.
        if type_name::<T>() == "str" {
            self.add_to_layout(value);
        }
        if self.value(value)? == Shape::None {
            self.members.pop();
            self.writer.out.truncate(self.members.last().map_or(self.start, |member| member.end));
        }
        Ok(())
    }

    fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<(), WriteError> {
        if self.layout == Layout::Json {
            self.shape = value.serialize(&mut *self.writer)?;
            return Ok(());
        }
        self.add_to_layout(name);
        self.begin_member();
        quote(&mut self.writer.out, name);
        self.writer.out.push(':');
        self.field_value(value)
    }

    fn sort(&mut self) {
        let out = &mut self.writer.out;
        if self.members.is_sorted_by_key(|member| &out[member.clone()]) {
            return;
        }
        self.members.sort_unstable_by_key(|member| &out[member.clone()]);
        let unsorted = out.split_off(self.start);
        for member in &self.members {
            if out.len() > self.start {
                out.push(',');
            }
            out.push_str(&unsorted[member.start - self.start..member.end - self.start]);
        }
    }
}

macro_rules! lists {
    ($($trait:ident::$method:ident)*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = Shape;
            type Error = WriteError;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), WriteError> {
                self.element(value)
            }

            fn end(self) -> Result<Shape, WriteError> {
                Ok(self.close())
            }
        }
    )*};
}

lists! {
    SerializeSeq::serialize_element
    SerializeTuple::serialize_element
    SerializeTupleStruct::serialize_field
    SerializeTupleVariant::serialize_field
}

macro_rules! structs {
    ($($trait:ident)*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = Shape;
            type Error = WriteError;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<(), WriteError> {
                self.field(name, value)
            }

            // `skip_serializing_if` must not hide an absent part of a key.
            fn skip_field(&mut self, name: &'static str) -> Result<(), WriteError> {
                self.add_to_layout(name);
                if let Some(names) = self.writer.names() {
                    names.skipped.insert(name);
                }
                self.writer.part(Shape::None)
            }

            fn end(self) -> Result<Shape, WriteError> {
                Ok(self.close())
            }
        }
    )*};
}

structs!(SerializeStruct SerializeStructVariant);

impl ser::SerializeMap for Compound<'_> {
    type Ok = Shape;
    type Error = WriteError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), WriteError> {
        self.key(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), WriteError> {
        self.value(value).map(drop)
    }

    fn serialize_entry<K, V>(&mut self, key: &K, value: &V) -> Result<(), WriteError>
    where
        K: Serialize + ?Sized,
        V: Serialize + ?Sized,
    {
        self.key(key)?;
        // A struct with a flattened field arrives as a map whose keys are bare `str`s, which no real map can hold.
        if type_name::<K>() != "str" {
            return self.serialize_value(value);
        }
        self.add_to_layout(key);
        self.field_value(value)
    }

    fn end(self) -> Result<Shape, WriteError> {
        Ok(self.close())
    }
}
