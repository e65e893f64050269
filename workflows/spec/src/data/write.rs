//! Writes into a value, in place.
//!
//! An object on the way is copied only if something else holds it too, and its size is adjusted and
//! not measured again. So a write costs the same however large the object is.

use std::mem;
use std::sync::Arc;

use super::{Data, Extent, Fields, Measured, Oversized, check_limits, key_bytes, measure};

impl Data {
    /// This object with one more entry, however large that makes it.
    pub fn with(&self, key: &str, value: Data) -> Self {
        let mut fields = self.fields().cloned().unwrap_or_default();
        fields.insert(key.into(), value);
        Self::of_fields(fields)
    }

    /// Puts `value` at `keys`, or takes away what is there. Whatever is in the way becomes an object.
    /// A write that is refused changes nothing.
    pub(crate) fn write(&mut self, keys: &[&str], value: Option<Data>) -> Result<(), Oversized> {
        if keys.len() > Self::MAX_DEPTH {
            return Err(Oversized::Depth);
        }
        let mut extents = Vec::new();
        let whole = plan(Some(self), keys, value.as_ref(), &mut extents);
        whole.map_or(Ok(()), check_limits)?;
        put(self, keys, value, &mut extents);
        Ok(())
    }
}

/// Lists the extent that each object on the way will have, the innermost first, and gives the last.
fn plan(
    old: Option<&Data>,
    keys: &[&str],
    value: Option<&Data>,
    extents: &mut Vec<Extent>,
) -> Option<Extent> {
    let Some((key, rest)) = keys.split_first() else { return value.map(Data::extent) };
    let child = plan(old.and_then(|old| old.get(key)), rest, value, extents);
    let extent = match old {
        Some(Data::Object(object)) => extent_with(object, key, child),
        _ => measure(child.map(|child| (key_bytes(key), child)).into_iter()),
    };
    extents.push(extent);
    Some(extent)
}

/// An object's extent, once `key` holds a value of the extent `new`, or nothing.
fn extent_with(object: &Measured<Fields>, key: &str, new: Option<Extent>) -> Extent {
    let (bytes, depth) = object.extent();
    let old = object.content.get(key).map(Data::extent);
    let share = |child: Option<Extent>| {
        child.map_or((0, 1), |(bytes, depth)| (key_bytes(key) + bytes + 1, depth + 1))
    };
    let (old_bytes, old_depth) = share(old);
    let (new_bytes, new_depth) = share(new);
    let may_be_shallower = new_depth < old_depth && old_depth == depth;
    // Beyond the limit, the stored size may be too low to subtract from.
    if may_be_shallower || bytes > Data::MAX_BYTES {
        let others = object.content.iter().filter(|(own, _)| ***own != *key);
        let others = others.map(|(own, value)| (key_bytes(own), value.extent()));
        return measure(others.chain(new.map(|new| (key_bytes(key), new))));
    }
    (bytes - old_bytes + new_bytes, depth.max(new_depth))
}

fn put(target: &mut Data, keys: &[&str], value: Option<Data>, extents: &mut Vec<Extent>) {
    let (Some((key, rest)), Some(extent)) = (keys.split_first(), extents.pop()) else {
        *target = value.unwrap_or_default();
        return;
    };
    let mut shared = match mem::take(target) {
        Data::Object(object) => object,
        _ => Arc::new(Measured::new(Fields::new(), extent)),
    };
    let object = Arc::make_mut(&mut shared);
    let mut fields = mem::take(&mut object.content);
    if rest.is_empty() && value.is_none() {
        fields.shift_remove(key);
    } else {
        let mut child = fields.get_mut(key).map(mem::take).unwrap_or_default();
        put(&mut child, rest, value, extents);
        fields.insert((*key).into(), child);
    }
    *object = Measured::new(fields, extent);
    *target = Data::Object(shared);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn address(value: Option<&Data>) -> Option<*const Fields> {
        value?.fields().map(std::ptr::from_ref)
    }

    #[test]
    fn writes_into_one_map_copy_it_only_while_it_is_shared() {
        let mut context = Data::from(json!({"map": {}}));
        let snapshot = context.clone();
        let mut copies = 0;
        for number in 0..2000 {
            let before = address(context.get("map"));
            context.write(&["map", &number.to_string()], Some(Data::Null)).unwrap();
            copies += usize::from(address(context.get("map")) != before);
        }
        assert_eq!(copies, 1);
        assert_eq!(context.get("map").and_then(Data::fields).map(Fields::len), Some(2000));
        assert_eq!(snapshot.to_string(), r#"{"map":{}}"#);
    }

    #[test]
    fn a_refused_write_changes_nothing() {
        let mut context = Data::from(json!({"a": 1}));
        let deep = (0..Data::MAX_DEPTH - 1).fold(Data::Null, |inner, _| Data::list([inner]));
        assert_eq!(context.write(&["a", "b"], Some(deep.clone())), Err(Oversized::Depth));
        assert_eq!(context, Data::from(json!({"a": 1})));
        assert_eq!(context.write(&["a"], Some(deep)), Ok(()));
    }

    fn write_plainly(target: &mut Value, keys: &[&str], value: Option<Value>) {
        if !target.is_object() {
            *target = json!({});
        }
        match (keys, value) {
            ([key], Some(value)) => target[*key] = value,
            ([key], None) => _ = target.as_object_mut().and_then(|all| all.shift_remove(*key)),
            (_, value) => write_plainly(&mut target[keys[0]], &keys[1..], value),
        }
    }

    #[test]
    fn any_writes_give_the_order_and_the_extent_of_a_value_that_is_built_whole() {
        let mut rng = fastrand::Rng::with_seed(1);
        let names: Vec<String> = (0..40).map(|number| number.to_string()).collect();
        let values = [None, Some(json!(1)), Some(json!("text")), Some(json!([[{"0": []}]]))];
        for breadth in [2, 5, 40] {
            let mut data = Data::empty();
            let mut expected = json!({});
            for _ in 0..500 {
                let keys: Vec<&str> =
                    (0..rng.usize(1..4)).map(|_| &*names[rng.usize(..breadth)]).collect();
                let value = values[rng.usize(..values.len())].clone();
                data.write(&keys, value.clone().map(Data::from)).unwrap();
                write_plainly(&mut expected, &keys, value);
                assert_eq!(data.to_string(), expected.to_string());
                assert_eq!(Data::from(expected.clone()), data);
            }
        }
    }
}
