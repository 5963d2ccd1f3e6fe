//! A deserializer over a value's own output, which reports each struct that is asked for to the `Search`.

use std::any::type_name;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::de::value::StrDeserializer;
use serde::de::{DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor};
use serde_json::Value;

use super::search::{Fields, Search, Stop, Verdict};

/// The deserializer.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    value: &'a Value,
    search: &'a Search,
}

impl<'a> Reader<'a> {
    pub(super) fn new(value: &'a Value, search: &'a Search) -> Self {
        Self { value, search }
    }

    fn read<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Stop> {
        self.search.explain(self.value, seed.deserialize(self))
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Stop;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => number.clone().deserialize_any(visitor).map_err(|_| Stop::Other),
            Value::String(text) => visitor.visit_str(text),
            Value::Array(items) => visitor.visit_seq(Items(items.iter(), self.search)),
            Value::Object(object) => visitor.visit_map(Entries::All(object.iter(), None, self.search)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: Fields,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        let object = self.value.as_object().ok_or(Stop::Other)?;
        let entries = match self.search.judge(name, fields, object) {
            Verdict::Read => Entries::All(object.iter(), None, self.search),
            Verdict::Ask(field) => Entries::Question(fields, field, self.search),
            Verdict::Found => return Err(Stop::Other),
        };
        match visitor.visit_map(entries) {
            Err(Stop::Missing(field)) if fields.contains(&field) => Err(Stop::Other),
            result => result,
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: Fields,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        let (variant, value) = match self.value {
            Value::String(variant) => (variant, &Value::Null),
            other => other.as_object().and_then(|object| object.iter().next()).ok_or(Stop::Other)?,
        };
        visitor.visit_enum(Variant { enum_name: name, name: variant, content: Reader { value, ..self } })
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier ignored_any
    }
}

struct Items<'a>(std::slice::Iter<'a, Value>, &'a Search);

impl<'de> SeqAccess<'de> for Items<'_> {
    type Error = Stop;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Stop> {
        self.0.next().map(|value| Reader::new(value, self.1).read(seed)).transpose()
    }
}

/// An enum and not two types, as users' crates compile each visitor once for every `MapAccess` type.
enum Entries<'a> {
    /// Every entry. The `Option` is the entry whose key was read last.
    All(serde_json::map::Iter<'a>, Option<(&'a String, &'a Value)>, &'a Search),
    /// Offers a single key, to learn which of the struct's fields it stands for.
    Question(Fields, &'static str, &'a Search),
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Stop;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Stop> {
        let name = match self {
            Self::All(entries, last, search) => {
                *last = entries.find(|(key, _)| !search.is_unreadable(key));
                let Some((key, _)) = *last else { return Ok(None) };
                key.as_str()
            }
            Self::Question(_, name, _) => *name,
        };
        let key = seed.deserialize(StrDeserializer::<Stop>::new(name));
        match self {
            Self::All(.., search) => key.map(Some).inspect_err(|_| search.note_unreadable(name)),
            Self::Question(fields, name, search) => {
                // serde's derive reads a key as an enum of this name, which has a variant for each field.
                let key = key.ok().filter(|_| type_name::<S::Value>().ends_with("__Field"));
                let hash = |key| {
                    BuildHasherDefault::<DefaultHasher>::default().hash_one(std::mem::discriminant(&key))
                };
                search.note_field_id(fields, name, key.map(hash));
                Err(Stop::Other)
            }
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Stop> {
        let Self::All(_, Some((key, value)), search) = *self else { return Err(Stop::Other) };
        Reader::new(value, search).read(seed).inspect_err(|_| search.note_unreadable(key))
    }
}

struct Variant<'a> {
    enum_name: &'static str,
    name: &'a str,
    content: Reader<'a>,
}

impl<'de> EnumAccess<'de> for Variant<'_> {
    type Error = Stop;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Stop> {
        Ok((seed.deserialize(StrDeserializer::new(self.name))?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_> {
    type Error = Stop;

    fn unit_variant(self) -> Result<(), Stop> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Stop> {
        self.content.read(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Stop> {
        self.content.deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Fields, visitor: V) -> Result<V::Value, Stop> {
        self.content.deserialize_struct(self.enum_name, fields, visitor)
    }
}
