//! The values that a resumed function needs beside its stored arguments, such as its pool. Each is found by its type.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::sync::Arc;

use crate::driver::interface::BoxFuture;

/// The function that the attribute generates for the completer. It finds the function's states, or says why it cannot. If
/// the stored arguments' JSON is given and decodes, it also returns the call.
pub type Resume = fn(&mut Needs<'_>, Option<&[u8]>) -> Resumed;
/// The result of a `Resume`.
pub type Resumed = Result<Option<BoxFuture<'static, ()>>, String>;

#[derive(Debug, Clone, Default)]
pub(crate) struct States(HashMap<TypeId, Arc<dyn Any + Send + Sync>>);

impl States {
    /// Adds a value, for arguments of the types `T`, `&T` and `Arc<T>`.
    pub(crate) fn add<T: ?Sized + Send + Sync + 'static>(&mut self, value: Arc<T>) {
        self.0.insert(TypeId::of::<Arc<T>>(), Arc::new(value));
    }

    /// Adds those of `others` whose types are missing here.
    pub(crate) fn fill_from(&mut self, others: &Self) {
        for (id, value) in &others.0 {
            self.0.entry(*id).or_insert_with(|| value.clone());
        }
    }

    pub(crate) fn needs(&self) -> Needs<'_> {
        Needs { states: self, found: Vec::new() }
    }
}

/// One function's search among the states.
#[derive(Debug)]
pub struct Needs<'a> {
    states: &'a States,
    found: Vec<TypeId>,
}

impl Needs<'_> {
    /// The state for an argument of the type `T`. For one of the type `&T`, ask for `Arc<T>`.
    pub fn cloned<T: Clone + 'static>(&mut self, argument: &str) -> Result<T, String> {
        let get = |id| self.states.0.get(&id).map(|state| (id, state));
        let found = get(TypeId::of::<T>()).or_else(|| get(TypeId::of::<Arc<T>>()));
        let state = found.and_then(|(_, state)| {
            state.downcast_ref().or_else(|| state.downcast_ref::<Arc<T>>().map(Arc::as_ref))
        });
        let (Some((id, _)), Some(state)) = (found, state) else {
            let name = type_name::<T>();
            let name = name
                .strip_prefix("alloc::sync::Arc<")
                .and_then(|name| name.strip_suffix('>'))
                .unwrap_or(name);
            return Err(format!("`{argument}` needs a `{name}`; add `.state(..)` with one"));
        };
        if self.found.contains(&id) {
            return Err(format!("`{argument}` has the type of another argument; use `Completer::resume`"));
        }
        self.found.push(id);
        Ok(T::clone(state))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_serves_one_argument() {
        let mut states = States::default();
        states.add(Arc::new(7_u8));
        let mut needs = states.needs();
        assert_eq!(needs.cloned::<u8>("primary"), Ok(7));
        assert!(needs.cloned::<u8>("replica").is_err_and(|error| error.contains("another argument")));
        assert!(needs.cloned::<u16>("port").is_err_and(|error| error.contains("`port` needs a `u16`")));
        assert_eq!(states.needs().cloned::<Arc<u8>>("shared"), Ok(7.into()));
    }
}
